find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)
set(pdiff_need REQUIRED)
include(../tools/cmake/runtime_libraries.cmake)
set(file_libraries LibArchive::LibArchive libjpeg-turbo::turbojpeg PNG::PNG protobuf::libprotobuf
  $<IF:$<TARGET_EXISTS:ONNX::onnx_proto>,ONNX::onnx_proto,onnx_proto>)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(pdiff_runtime_objects STATIC ${sources})
add_library(pdiff::runtime_objects ALIAS pdiff_runtime_objects)
set_target_properties(pdiff_runtime_objects PROPERTIES EXPORT_NAME runtime_objects)
target_link_libraries(pdiff_runtime_objects PUBLIC pdiff::kernels fmt::fmt)
target_link_libraries(pdiff_runtime_objects PRIVATE "$<BUILD_INTERFACE:Eigen3::Eigen;nlohmann_json::nlohmann_json>")
target_link_libraries(pdiff_runtime_objects PRIVATE ${file_libraries})
# Plain loops that the compiler should vectorize.
set_source_files_properties(graph/convert.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

# Here, where the libraries found above are in scope.
if(PDIFF_BUILD_FUZZERS)
  add_subdirectory(../tests/fuzz fuzz)
endif()

# Operators register themselves, so the linker must keep files that nothing refers to.
add_library(pdiff_runtime INTERFACE)
add_library(pdiff::runtime ALIAS pdiff_runtime)
set_target_properties(pdiff_runtime PROPERTIES EXPORT_NAME runtime)
target_link_libraries(pdiff_runtime INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,pdiff::runtime_objects>)
