#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/ops/core/op.h"

namespace pdiff {

/// Lowers a graph's nodes, in order, into a program. Declared narrow float types become rounding steps here.
class Lowering {
 public:
  /// A subgraph's `outer` may belong to another program.
  Lowering(Program& program, const Graph& graph, Lowering* outer = nullptr);

  Program& program() const { return program_; }

  /// Names a value. The name must outlive the lowering.
  void bind(std::string_view name, TypedValue value);
  /// Binds a graph input, rounding it if it is declared as a narrow float.
  void bind_input(const ValueInfo& input, Value value);
  TypedValue lookup(std::string_view name);

  /// Binds the node's outputs. An Error names the node.
  void lower(const Node& node);
  /// The node's outputs on these inputs, rounded to their declared types.
  std::vector<TypedValue> apply(const Node& node, std::vector<TypedValue> inputs);
  /// Lowers every node and returns the graph's outputs.
  std::vector<TypedValue> lower_graph();

 private:
  Program& program_;
  const Graph& graph_;
  Lowering* outer_;
  std::unordered_map<std::string_view, TypedValue> values_;
};

/// A value of any stored type as operators see it.
TypedValue as_operand(Value stored);

/// Rethrows with the node's name and operator in front.
[[noreturn]] void fail_at(const Node& node, const Error& error);

/// The declared types and the shapes of the graph's outputs, without running it. Throws where shapes do not fit.
/// Empty if they depend on the inputs' values, once the nodes before that point are found to fit.
std::vector<TensorType> infer_output_types(const Graph& graph, std::span<const TensorType> inputs);

}  // namespace pdiff
