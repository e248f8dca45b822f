# Only the code that reads files is instrumented, which keeps the build short and the coverage to the point.
set(runtime ${PROJECT_SOURCE_DIR}/runtime)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${runtime}/graph/*.cpp ${runtime}/io/*.cpp)
add_library(fuzzed_readers STATIC ${sources} ${runtime}/inputs/conform.cpp)
target_link_libraries(fuzzed_readers PUBLIC pdiff::kernels fmt::fmt PRIVATE ${file_libraries})
target_compile_options(fuzzed_readers PUBLIC -O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
  -fno-sanitize-recover=all)
target_link_options(fuzzed_readers PUBLIC -fsanitize=fuzzer,address,undefined)

foreach(target fuzz_model fuzz_tensors)
  add_executable(${target} ${target}.cpp)
  target_link_libraries(${target} PRIVATE fuzzed_readers)
endforeach()
