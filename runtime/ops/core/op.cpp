#include "runtime/ops/core/op.h"

#include <utility>

#include "runtime/graph/convert.h"
#include "runtime/ops/core/lowering.h"
#include "runtime/ops/core/program.h"
#include "runtime/ops/core/registry.h"

namespace pdiff {
namespace {

void require_input_count(const Graph& graph, size_t given) {
  require(given == graph.inputs.size(), "its subgraph takes {} inputs, not {}", graph.inputs.size(), given);
}

}  // namespace

Op::Op(Lowering& lowering, const Node& node, std::vector<TypedValue> inputs)
    : lowering_(lowering), node_(node), inputs_(std::move(inputs)), outputs_(node.outputs.size()) {}

Program& Op::program() const { return lowering_.program(); }
uint64_t Op::next_random_stream() const { return program().random_streams++; }

Value Op::input(size_t index) const {
  const Value value = optional_input(index);
  require(bool(value), "input {} is missing", index);
  return value;
}

Value Op::optional_input(size_t index) const { return index < inputs_.size() ? inputs_[index].value : Value{}; }
DType Op::declared_type(size_t index) const {
  return index < inputs_.size() ? inputs_[index].declared : DType::undefined;
}
std::vector<int64_t> Op::read_ints(size_t index) const { return to_ints(prim::read(input(index))); }
std::vector<double> Op::read_doubles(size_t index) const { return to_doubles(prim::read(input(index))); }

bool Op::wants_output(size_t index) const { return index < outputs_.size() && !node_.outputs[index].empty(); }
void Op::set_output(size_t index, Value value) { set_output(index, TypedValue{value}); }

void Op::set_output(size_t index, TypedValue value) {
  if (wants_output(index)) outputs_[index] = value;
}

Value Op::call(std::string_view standard_op, const std::vector<Value>& inputs,
               std::vector<Attribute> attributes) const {
  const Node node{
      .op = std::string(standard_op), .opset = kNewestOpset, .outputs = {"y"}, .attributes = std::move(attributes)};
  return call(node, inputs)[0];
}

std::vector<Value> Op::call(const Node& node, const std::vector<Value>& inputs) const {
  std::vector<TypedValue> operands;
  operands.reserve(inputs.size());
  for (const Value input : inputs) operands.push_back(input ? as_operand(input) : TypedValue{});
  std::vector<Value> results;
  for (const TypedValue& result : lowering_.apply(node, std::move(operands))) results.push_back(result.value);
  return results;
}

std::vector<TypedValue> Op::inline_graph(const Graph& graph, std::span<const TypedValue> inputs) const {
  require_input_count(graph, inputs.size());
  Lowering inner(program(), graph, &lowering_);
  for (size_t i = 0; i < inputs.size(); ++i) inner.bind(graph.inputs[i].name, inputs[i]);
  return inner.lower_graph();
}

std::vector<Tensor> Op::run_graph(const Graph& graph, std::span<const Tensor> inputs) const {
  require_input_count(graph, inputs.size());
  Program body;
  body.simplify = program().simplify;
  body.random_streams = program().random_streams;
  Lowering inner(body, graph, &lowering_);
  for (size_t i = 0; i < inputs.size(); ++i)
    inner.bind(graph.inputs[i].name, as_operand(prim::constant(body, inputs[i])));
  std::vector<Value> results;
  for (const TypedValue& result : inner.lower_graph()) {
    results.push_back(is_narrow_float(result.declared) ? prim::narrow(result.value, result.declared) : result.value);
  }
  program().random_streams = body.random_streams;
  return read_all(body, results);
}

}  // namespace pdiff
