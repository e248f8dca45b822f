find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(libjpeg-turbo REQUIRED)
find_package(PNG REQUIRED)
# Only its own config file knows what a current protobuf links to, and Debian's ships none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
find_package(ONNX REQUIRED)
set(file_libraries LibArchive::LibArchive libjpeg-turbo::turbojpeg PNG::PNG protobuf::libprotobuf
  $<IF:$<TARGET_EXISTS:ONNX::onnx_proto>,ONNX::onnx_proto,onnx_proto>)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(pdiff_runtime_objects STATIC ${sources})
target_link_libraries(pdiff_runtime_objects PUBLIC pdiff::kernels fmt::fmt)
target_link_libraries(pdiff_runtime_objects PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json)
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
target_link_libraries(pdiff_runtime INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,pdiff_runtime_objects>)
