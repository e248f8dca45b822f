#include "runtime/ops/core/lowering.h"

#include <utility>

#include "runtime/ops/core/program.h"
#include "runtime/ops/core/registry.h"

namespace pdiff {
namespace {

TypedValue rounded_to_declared(Value value, DType declared) {
  if (!is_narrow_float(declared)) return as_operand(value);
  const auto format = format_of(declared);
  return {format ? prim::round(prim::widen(value), Rounding::to(*format)) : prim::widen(value), declared};
}

}  // namespace

TypedValue as_operand(Value stored) {
  return {is_narrow_float(stored.dtype()) ? prim::widen(stored) : stored, stored.dtype()};
}

void fail_at(const Node& node, const Error& error) {
  fail("node '{}' ({}): {}", node.label(), qualified_op(node), error.what());
}

Lowering::Lowering(Program& program, const Graph& graph, Lowering* outer)
    : program_(program), graph_(graph), outer_(outer) {}

void Lowering::bind(std::string_view name, TypedValue value) { values_.insert_or_assign(name, value); }

void Lowering::bind_input(const ValueInfo& input, Value value) {
  bind(input.name, rounded_to_declared(value, input.dtype));
}

TypedValue Lowering::lookup(std::string_view name) {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  TypedValue result;
  if (const auto stored = graph_.initializers.find(name); stored != graph_.initializers.end()) {
    result = as_operand(prim::constant(program_, stored->second));
  } else {
    require(outer_ != nullptr, "tensor '{}' is not defined", name);
    result = outer_->lookup(name);
    if (&outer_->program_ != &program_) result.value = prim::constant(program_, prim::read(result.value));
  }
  bind(name, result);
  return result;
}

std::vector<TypedValue> Lowering::apply(const Node& node, std::vector<TypedValue> inputs) {
  const OpDefinition* definition = find_op(node);
  if (definition == nullptr) fail("operator {} is not supported", qualified_op(node));
  std::vector<DType> declared;
  declared.reserve(inputs.size());
  for (const TypedValue& input : inputs) declared.push_back(input.declared);
  Op op(*this, node, std::move(inputs));
  definition->lower(op);
  std::vector<TypedValue> outputs = op.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!op.wants_output(i)) continue;
    require(bool(outputs[i].value), "it has no output {}", i);
    if (outputs[i].declared != DType::undefined) continue;
    outputs[i] = rounded_to_declared(outputs[i].value, definition->type(node, declared, i));
  }
  return outputs;
}

void Lowering::lower(const Node& node) {
  if (outer_ == nullptr) program_.current_node = &node;
  try {
    std::vector<TypedValue> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? TypedValue{} : lookup(name));
    const std::vector<TypedValue> outputs = apply(node, std::move(inputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!node.outputs[i].empty()) bind(node.outputs[i], outputs[i]);
    }
  } catch (const Error& error) {
    fail_at(node, error);
  }
}

std::vector<TypedValue> Lowering::lower_graph() {
  for (const Node& node : graph_.nodes) lower(node);
  std::vector<TypedValue> outputs;
  outputs.reserve(graph_.outputs.size());
  for (const ValueInfo& output : graph_.outputs) outputs.push_back(lookup(output.name));
  return outputs;
}

std::vector<TensorType> infer_output_types(const Graph& graph, std::span<const TensorType> inputs) {
  require(inputs.size() == graph.inputs.size(), "the graph has {} inputs, not {}", graph.inputs.size(), inputs.size());
  Program program;
  Lowering lowering(program, graph);
  for (size_t i = 0; i < inputs.size(); ++i) lowering.bind_input(graph.inputs[i], program.add_buffer(inputs[i]));
  std::vector<TensorType> types;
  try {
    for (const TypedValue& output : lowering.lower_graph()) types.push_back({output.declared, output.value.shape()});
  } catch (const NeedsValue&) {
    return {};
  }
  return types;
}

}  // namespace pdiff
