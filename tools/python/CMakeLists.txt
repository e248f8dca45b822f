find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.10 CONFIG REQUIRED)

# With build/python on Python's path, the package imports without being installed.
set(package ${PROJECT_BINARY_DIR}/python/precision_diff)
file(MAKE_DIRECTORY ${package})
file(GLOB package_files CONFIGURE_DEPENDS precision_diff/*.py precision_diff/*.pyi precision_diff/py.typed)
foreach(source ${package_files})
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

Python_add_library(pdiff_python MODULE WITH_SOABI module.cpp)
set_target_properties(pdiff_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(pdiff_python PRIVATE PDIFF_VERSION="${PROJECT_VERSION}")
target_link_libraries(pdiff_python PRIVATE pdiff_cli pybind11::headers)
# Other modules in the process have their own protobuf, whose templates must not meet ours.
target_link_options(pdiff_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
# A module imported earlier may have loaded the system's libstdc++, which can be older than the compiler's.
set(own_standard_library $<$<PLATFORM_ID:Linux>:-static-libstdc++>)
target_link_options(pdiff_python PRIVATE ${own_standard_library})

if(SKBUILD)
  target_link_options(precision-diff PRIVATE ${own_standard_library})
  install(TARGETS pdiff_python DESTINATION precision_diff COMPONENT python)
  install(TARGETS precision-diff DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()
