#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/drift/comparison.h"
#include "runtime/passes/report.h"
#include "tools/report/text.h"

namespace pdiff {

/// What a command that writes a model did.
struct Rewrite {
  std::string input;
  std::string output;
  std::vector<std::string> sidecars;
  PassReport passes;
  std::optional<Comparison> verification;
};

std::string to_text(const Rewrite& rewrite, TextStyle style);
std::string to_json(const Rewrite& rewrite);

}  // namespace pdiff
