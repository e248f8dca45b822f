find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB report_sources CONFIGURE_DEPENDS report/*.cpp)
add_library(pdiff_report STATIC ${report_sources})
target_link_libraries(pdiff_report PUBLIC pdiff::runtime PRIVATE nlohmann_json::nlohmann_json)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(precision-diff ${cli_sources})
target_link_libraries(precision-diff PRIVATE pdiff_report CLI11::CLI11)
set_source_files_properties(cli/command_line.cpp PROPERTIES COMPILE_DEFINITIONS PDIFF_VERSION="${PROJECT_VERSION}")
