find_package(TBB REQUIRED)
find_package(xsimd REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(pdiff_kernels STATIC ${sources})
add_library(pdiff::kernels ALIAS pdiff_kernels)
set_target_properties(pdiff_kernels PROPERTIES EXPORT_NAME kernels)
target_compile_features(pdiff_kernels PUBLIC cxx_std_23)
target_include_directories(pdiff_kernels PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(pdiff_kernels PRIVATE TBB::tbb)

file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp)

# Compiles simd/ for one ISA. Optimization is not optional: an inline function that was left out of line has one
# symbol for all ISAs, and the linker keeps any one copy.
function(pdiff_add_isa isa)
  string(TOUPPER ${isa} upper)
  add_library(pdiff_${isa} OBJECT ${simd_sources})
  target_include_directories(pdiff_${isa} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(pdiff_${isa} PRIVATE PDIFF_ISA=${isa} PDIFF_ISA_${upper})
  target_compile_options(pdiff_${isa} PRIVATE -O2 -falign-loops=64 ${ARGN})
  target_link_libraries(pdiff_${isa} PRIVATE xsimd)
  target_sources(pdiff_kernels PRIVATE $<TARGET_OBJECTS:pdiff_${isa}>)
endfunction()

pdiff_add_isa(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2_flags -mavx2 -mfma -mf16c)
  pdiff_add_isa(avx2 ${avx2_flags})
  pdiff_add_isa(avx512 ${avx2_flags} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # GCC schedules before it allocates registers on Arm, and then spills the sums of a GEMM tile.
  pdiff_add_isa(neon $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
else()
  message(FATAL_ERROR "The kernels need x86-64 or 64-bit Arm, not ${CMAKE_SYSTEM_PROCESSOR}")
endif()
