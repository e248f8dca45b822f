#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

enum class PatternKind { rmsnorm, layernorm, activation, softmax, rope, attention };

/// As spelled above.
std::string_view name_of(PatternKind kind);
std::optional<PatternKind> pattern_named(std::string_view name);

/// Nodes that together compute one of the patterns, or the one operator that does.
struct PatternMatch {
  PatternKind kind{};
  /// Indices into the graph's nodes, ascending, without those that only compute constants and shapes. A norm includes
  /// its scale and shift. A `rope` is the rotation; see find_angle_sites for what computes its angles.
  std::vector<size_t> nodes;
  /// What they read from outside, constants included. The tensor that is worked on comes first.
  std::vector<std::string> inputs;
  /// The inputs that are constant floats of one element, such as epsilon, and the floats that those are computed from.
  std::vector<std::string> numbers;
  /// The result, and then any inner tensor that something else reads too.
  std::vector<std::string> outputs;
};

/// Finds every kind by structure, in one pass over the graph without its subgraphs. A softmax may lie within an
/// attention. With `through_rounding`, Casts between floats and Q/DQ pairs may stand between a pattern's nodes.
std::vector<PatternMatch> find_patterns(const Graph& graph, bool through_rounding = true);
std::vector<PatternMatch> find_patterns(const Graph& graph, PatternKind kind, bool through_rounding = true);

}  // namespace pdiff
