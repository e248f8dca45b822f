#pragma once

#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

/// Picks the nodes that any of its entries picks.
struct Selector {
  /// As `--keep-fp32` takes them: an operator type, a structure, or a run of whole parts of a name or scope, where
  /// parts end at '/' or '.'. `*` and `?` are wildcards, and a leading '/' ties the entry to the start.
  std::vector<std::string> globs;
  /// Whole node names, or the first output of a node that has none.
  std::vector<std::string> names;
  /// As `globs`, for names and scopes alone.
  std::vector<std::string> scopes;
  std::vector<std::string> op_types;
  /// Structures, found by dataflow: those of `structure_names`.
  std::vector<std::string> patterns;
  /// The nodes on a path from a tensor of `from` to a tensor of `to`. An empty side stands for the graph's own end.
  std::vector<std::string> from;
  std::vector<std::string> to;

  bool operator==(const Selector&) const = default;
};

/// The indices of the graph's own nodes that the selector picks, ascending. Time follows nodes plus entries, wildcards
/// aside.
std::vector<size_t> select_nodes(const Graph& graph, const Selector& selector);

/// Throws for an entry that picks no node of any of the models, subgraphs included.
void require_matches(const Selector& selector, const std::vector<const Model*>& models);

}  // namespace pdiff
