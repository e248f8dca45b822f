find_package(fmt REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(pdiff_runtime_objects STATIC ${sources})
target_link_libraries(pdiff_runtime_objects PUBLIC pdiff::kernels fmt::fmt)

# Operators register themselves, so the linker must keep files that nothing refers to.
add_library(pdiff_runtime INTERFACE)
add_library(pdiff::runtime ALIAS pdiff_runtime)
target_link_libraries(pdiff_runtime INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,pdiff_runtime_objects>)
