#include "tools/cli/gate_options.h"

#include <cmath>

#include "runtime/graph/error.h"
#include "tools/cli/options.h"

namespace pdiff::cli {
namespace {

double parse_tolerance(const std::string& text) {
  const double value = parse_number(text);
  require(value >= 0 && std::isfinite(value), "expected a finite number from 0, not '{}'", text);
  return value;
}

double parse_share(const std::string& text) {
  const double share = text.ends_with('%') ? parse_number(text.substr(0, text.size() - 1)) / 100 : parse_number(text);
  require(share >= 0 && share <= 1, "expected a share such as 0.02 or 2%, not '{}'", text);
  return share;
}

/// Takes VALUE, Polygraphy's NAME:VALUE, or NAME=VALUE. A name may hold either sign.
Command::Setter per_output(Gate::PerOutput& values, double (*parse)(const std::string&)) {
  return [&values, parse](const std::string& text) {
    require(!text.ends_with(".onnx"), "it takes every word up to the next option, so put '{}' before it", text);
    const size_t sign = text.find_last_of(":=");
    const bool is_named = sign != std::string::npos;
    values[is_named ? text.substr(0, sign) : ""] = parse(is_named ? text.substr(sign + 1) : text);
  };
}

}  // namespace

void add_gate_options(Command& command, Gate& gate) {
  command.group("Gate");
  command.option(
      "--min-sqnr", "DB", [&](const std::string& text) { gate.min_sqnr_db = parse_number(text); },
      "The least SQNR that each output needs");
  command.option(
      "--min-cosine", "C", [&](const std::string& text) { gate.min_cosine = parse_number(text); },
      "The least cosine that each output needs");
  command.listed("--atol,--abs-tol", "[OUTPUT:]X", per_output(gate.atol, parse_tolerance),
                 "As in Polygraphy: a value passes if its error is within this, or within --rtol");
  command.listed("--rtol,--rel-tol", "[OUTPUT:]X", per_output(gate.rtol, parse_tolerance),
                 "The same, relative to the reference's value. With one given, the other is 1e-5");
  command.listed("--max-mismatch", "[OUTPUT:]SHARE", per_output(gate.max_mismatch, parse_share),
                 "How many ids may differ, or values miss their tolerance, as in 2%; none by default");
}

Invocation invocation_of(const Command& command, const std::string& reference) {
  Invocation invocation{
      .reference = reference, .precision = command.given("Precision"), .rest = command.given("Inputs")};
  for (const auto& option : command.given("Gate")) invocation.rest.push_back(option);
  return invocation;
}

}  // namespace pdiff::cli
