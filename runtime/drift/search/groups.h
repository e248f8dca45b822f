#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff::searching {

/// Indices of a graph's nodes, ascending.
using Group = std::vector<size_t>;

/// Divides nodes so that the like ones of all layers stay together for longest: by module, then by place within the
/// module, and last by layer.
class Grouping {
 public:
  explicit Grouping(const Graph& graph);

  /// Two halves, neither empty, of a group of at least two nodes.
  std::array<Group, 2> split(const Group& group) const;
  /// As "layers.*/mlp/MatMul".
  std::string describe(const Group& group) const;

 private:
  const Graph& graph_;
  // By node, numbered in the order of first appearance.
  std::vector<size_t> modules_;
  std::vector<size_t> families_;
};

}  // namespace pdiff::searching
