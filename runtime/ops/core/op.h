#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/graph/error.h"
#include "runtime/ops/core/builder.h"

namespace pdiff {

/// A value with the element type that the file gives it. For narrow floats the value itself is float32.
struct TypedValue {
  Value value;
  DType declared = DType::undefined;
};

class Lowering;

/// One node being lowered to primitives. Narrow floats arrive as float32, and results are rounded to their declared
/// type afterwards, so an operator sees only float32, float64, integers and booleans.
class Op {
 public:
  Op(Lowering& lowering, const Node& node, std::vector<TypedValue> inputs);

  const Node& node() const { return node_; }
  int opset() const { return node_.opset; }
  Program& program() const;
  /// Counts the random operators lowered so far, so that each draws its own values whatever its name.
  uint64_t next_random_stream() const;

  size_t input_count() const { return inputs_.size(); }
  /// Throws if absent.
  Value input(size_t index) const;
  /// Absent if omitted.
  Value optional_input(size_t index) const;
  DType declared_type(size_t index) const;
  /// The input's elements; see prim::read.
  std::vector<int64_t> read_ints(size_t index) const;
  std::vector<double> read_doubles(size_t index) const;

  size_t output_count() const { return node_.outputs.size(); }
  bool wants_output(size_t index) const;
  /// Results that the node does not ask for are ignored.
  void set_output(size_t index, Value value);
  /// For operators with subgraphs, whose types no rule gives.
  void set_output(size_t index, TypedValue value);
  void set_output(Value value) { set_output(0, value); }

  /// Lowers another operator in the same program. Absent values are omitted inputs.
  Value call(std::string_view standard_op, const std::vector<Value>& inputs,
             std::vector<Attribute> attributes = {}) const;
  std::vector<Value> call(const Node& node, const std::vector<Value>& inputs) const;

  /// Lowers a subgraph into the same program. It sees the enclosing graphs' tensors.
  std::vector<TypedValue> inline_graph(const Graph& graph, std::span<const TypedValue> inputs) const;
  /// Runs a subgraph now, in a program of its own, so that a loop's memory does not grow. Narrow floats go in and come
  /// out in their declared types.
  std::vector<Tensor> run_graph(const Graph& graph, std::span<const Tensor> inputs) const;

  const std::vector<TypedValue>& outputs() const { return outputs_; }

 private:
  Lowering& lowering_;
  const Node& node_;
  std::vector<TypedValue> inputs_;
  std::vector<TypedValue> outputs_;
};

}  // namespace pdiff
