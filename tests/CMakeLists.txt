find_package(GTest REQUIRED)

# One program for each folder of tests.
function(pdiff_add_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    add_executable(${folder}_tests ${sources})
    target_link_libraries(${folder}_tests PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
    add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endfunction()

pdiff_add_tests(kernels pdiff::kernels)
if(PDIFF_BUILD_RUNTIME)
  pdiff_add_tests(runtime pdiff::runtime)
  add_executable(resave_model resave_model.cpp)
  target_link_libraries(resave_model PRIVATE pdiff_runtime_objects)
endif()
