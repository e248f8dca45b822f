#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/passes/report.h"

namespace pdiff {

struct OptimizeOptions {
  /// Of "simplify", "fuse" and "clamp-mask", or single rules of theirs, in order.
  std::vector<std::string> passes{"simplify", "fuse"};
  /// Free sizes of the inputs that become fixed.
  std::map<std::string, int64_t> dims;
  /// Inputs that become constants, filled with these values.
  std::map<std::string, double> frozen;
  /// No operator is emitted that needs a newer version. The model's own is raised only as far as one needs it.
  int opset = 23;
  /// What clamp-mask adds to a hidden score.
  double mask_value = -100;
  /// If given, a Graphviz file is written there for the input and after each pass.
  std::string dot_folder;
};

/// Rewrites the model into one with the same outputs and unfrozen inputs. Changed weights are computed when they are
/// read.
Model optimize(Model model, const OptimizeOptions& options, PassReport& report);

/// The mask value that suits a precision as `--precision` spells it: 16-bit floats hold a safer one than the others.
double mask_value_for(const std::string& precision);

}  // namespace pdiff
