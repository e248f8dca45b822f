#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "runtime/graph/rename.h"

namespace pdiff {

/// Drops the nodes and initializers that no output needs.
void remove_unused(Graph& graph);

/// Builds a rewritten graph, with new names that the original has nowhere.
class GraphBuilder {
 public:
  /// It starts with the source's inputs and outputs, and nothing between.
  explicit GraphBuilder(const Graph& source);

  /// `wanted`, made unique.
  std::string new_name(std::string wanted);
  /// Adds an initializer under a new name.
  std::string constant(const std::string& wanted, Weight value);
  /// Adds a standard node as `opset` defines it, and returns `output`.
  std::string node(std::string op, int opset, std::vector<std::string> inputs, std::string output,
                   std::vector<Attribute> attributes = {});
  std::string cast(std::string input, DType to, std::string output);

  Graph graph;

 private:
  void reserve_names(const Graph& source);

  std::unordered_set<std::string> names_;
};

}  // namespace pdiff
