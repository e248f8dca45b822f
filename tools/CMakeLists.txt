find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB report_sources CONFIGURE_DEPENDS report/*.cpp)
file(GLOB page_files CONFIGURE_DEPENDS report/page/*)
set(page_header ${CMAKE_CURRENT_BINARY_DIR}/page/page.h)
add_custom_command(OUTPUT ${page_header} DEPENDS ${page_files} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${page_header} -P ${CMAKE_CURRENT_SOURCE_DIR}/report/page/embed.cmake)
add_library(pdiff_report STATIC ${report_sources} ${page_header})
set_source_files_properties(report/html.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/page)
target_link_libraries(pdiff_report PUBLIC pdiff::runtime nlohmann_json::nlohmann_json)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX /main.cpp$)
add_library(pdiff_cli STATIC ${cli_sources})
target_link_libraries(pdiff_cli PUBLIC pdiff_report PRIVATE CLI11::CLI11)
add_executable(precision-diff cli/main.cpp)
target_link_libraries(precision-diff PRIVATE pdiff_cli)
set_source_files_properties(cli/command_line.cpp PROPERTIES COMPILE_DEFINITIONS PDIFF_VERSION="${PROJECT_VERSION}")

if(PDIFF_BUILD_PYTHON)
  add_subdirectory(python)
endif()
