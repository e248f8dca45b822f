#include "tools/cli/gate_options.h"

#include "tools/cli/options.h"

namespace pdiff::cli {

void add_gate_options(Command& command, Gate& gate) {
  command.option(
      "--min-sqnr", "DB", [&](const std::string& text) { gate.min_sqnr_db = parse_number(text); },
      "The least SQNR that each output needs");
  command.option(
      "--min-cosine", "C", [&](const std::string& text) { gate.min_cosine = parse_number(text); },
      "The least cosine that each output needs");
}

Invocation invocation_of(const Command& command, const std::string& reference) {
  Invocation invocation{
      .reference = reference, .precision = command.given("Precision"), .rest = command.given("Inputs")};
  for (const auto& option : command.given("Report")) {
    if (option[0].starts_with("--min-")) invocation.rest.push_back(option);
  }
  return invocation;
}

}  // namespace pdiff::cli
