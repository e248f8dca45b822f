# What `cmake --install` gives: the command, the libraries with their headers, and the package that finds them.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/pdiff)
set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/pdiff)

# A folder's targets and headers. Those in the subfolder `private` include libraries that users need not have.
function(pdiff_install folder private)
  install(TARGETS ${ARGN} EXPORT ${folder}_targets INCLUDES DESTINATION ${header_dir})
  install(EXPORT ${folder}_targets NAMESPACE pdiff:: DESTINATION ${package_dir})
  install(DIRECTORY ${folder} DESTINATION ${header_dir} FILES_MATCHING PATTERN *.h PATTERN ${private} EXCLUDE)
endfunction()

pdiff_install(kernels simd pdiff_kernels)
if(PDIFF_BUILD_RUNTIME)
  pdiff_install(runtime onnx pdiff_runtime pdiff_runtime_objects)
  install(FILES ${CMAKE_CURRENT_LIST_DIR}/runtime_libraries.cmake DESTINATION ${package_dir})
  install(TARGETS precision-diff)
endif()

write_basic_package_version_file(pdiffConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/pdiffConfig.cmake ${PROJECT_BINARY_DIR}/pdiffConfigVersion.cmake
  DESTINATION ${package_dir})
install(FILES LICENSE TYPE DOC)
