find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kernel_bench ${sources})
target_link_libraries(kernel_bench PRIVATE pdiff::kernels benchmark::benchmark_main)
