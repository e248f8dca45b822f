find_package(TBB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(pdiff_kernels STATIC ${sources})
add_library(pdiff::kernels ALIAS pdiff_kernels)
target_include_directories(pdiff_kernels PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(pdiff_kernels PRIVATE TBB::tbb)
