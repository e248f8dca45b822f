#pragma once

#include <map>
#include <set>
#include <string>

#include "runtime/graph/graph.h"

namespace pdiff {

struct IntegerOutputs {
  /// Ids, classes, counts and truth values: all but quantized numbers and floats cast to at most 16 bits, as pixels
  /// are.
  std::set<std::string> labels;
  /// Of the quantized outputs that have a single stored one.
  std::map<std::string, double> zero_points;
};

IntegerOutputs classify_integer_outputs(const Graph& graph);

}  // namespace pdiff
