#include "runtime/passes/core/inference.h"

#include <algorithm>
#include <utility>

#include "runtime/graph/convert.h"
#include "runtime/ops/core/lowering.h"
#include "runtime/ops/core/program.h"
#include "runtime/ops/core/registry.h"
#include "runtime/passes/core/operators.h"

namespace pdiff::passes {
namespace {

constexpr int64_t kMaxGeneratedElements = 1 << 24;  // of a constant that is larger than what it is made from

bool is_small(const TensorType& type) { return element_count(type.shape) <= kMaxElements; }

std::vector<TypedValue> lower_alone(Program& program, const Node& node, std::vector<TypedValue> inputs) {
  static const Graph no_graph;
  return Lowering(program, no_graph).apply(node, std::move(inputs));
}

Tensor as_declared(const TypedValue& value) { return convert(prim::read(value.value), value.declared); }

void infer_types(Vertex& vertex, const OpDefinition& definition) {
  std::vector<DType> types;
  types.reserve(vertex.inputs.size());
  for (const Wire* input : vertex.inputs) types.push_back(input != nullptr ? input->dtype : DType::undefined);
  for (size_t i = 0; i < vertex.outputs.size(); ++i) vertex.outputs[i]->dtype = definition.type(vertex.node, types, i);
}

/// Where the operator's own lowering can tell: the shapes, and small constants.
void infer_by_lowering(Vertex& vertex, bool constant) {
  Program program;
  std::vector<TypedValue> inputs;
  for (const Wire* input : vertex.inputs) {
    const std::optional<Shape> shape = input != nullptr ? input->fixed_shape() : Shape{};
    if (!shape || (input != nullptr && input->dtype == DType::undefined)) return;
    if (input == nullptr) {
      inputs.emplace_back();
    } else if (input->constant && is_small(input->constant->type())) {
      inputs.push_back(as_operand(prim::constant(program, input->constant->tensor())));
    } else {
      inputs.push_back(as_operand(program.add_buffer({input->dtype, *shape})));
      constant = false;
    }
  }
  const std::vector<TypedValue> outputs = lower_alone(program, vertex.node, std::move(inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].value || vertex.outputs[i]->name.empty()) continue;
    const Shape& shape = outputs[i].value.shape();
    vertex.outputs[i]->shape.emplace(shape.begin(), shape.end());
    if (constant && element_count(shape) <= kMaxElements)
      set_constant(*vertex.outputs[i], Weight(as_declared(outputs[i])));
  }
}

void defer_constants(Vertex& vertex) {
  std::vector<std::optional<Weight>> inputs;
  int64_t limit = kMaxGeneratedElements;
  int steps = 0;
  for (const Wire* input : vertex.inputs) {
    inputs.push_back(input != nullptr ? input->constant : std::nullopt);
    if (input == nullptr) continue;
    limit += element_count(input->constant->type().shape);
    steps = std::max(steps, input->pending_steps + 1);
  }
  for (size_t i = 0; i < vertex.outputs.size() && steps <= kMaxPendingSteps; ++i) {
    Wire& output = *vertex.outputs[i];
    const std::optional<Shape> shape = output.fixed_shape();
    if (output.constant || output.name.empty() || !shape || element_count(*shape) > limit) continue;
    const auto compute = [node = vertex.node, inputs, i] {
      std::vector<Tensor> tensors;
      tensors.reserve(inputs.size());
      for (const std::optional<Weight>& input : inputs) tensors.push_back(input ? input->read_once() : Tensor());
      return evaluate_node(node, tensors)[i];
    };
    output.pending_steps = steps;
    set_constant(output, Weight({output.dtype, *shape}, compute, nullptr));
  }
}

bool ends_lossy_round_trip(const Vertex& vertex) {
  return is_cast(vertex) && vertex.in(0) != nullptr && vertex.in(0)->producer != nullptr &&
         starts_lossy_round_trip(*vertex.in(0)->producer);
}

void infer_values(Vertex& vertex, Symbols& symbols) {
  infer_elements(vertex, symbols);
  Wire& first = *vertex.out();
  if (const auto values = first.ints(); values && !first.constant) {
    first.constant.emplace(convert(Tensor::of_ints(*first.fixed_shape(), *values), first.dtype));
  }
  bool constant = !draws_random_values(vertex.node);
  bool quantized = is_quantizer(vertex) || is_dequantizer(vertex) || ends_lossy_round_trip(vertex);
  for (size_t i = 0; i < vertex.inputs.size(); ++i) {
    if (vertex.inputs[i] == nullptr) continue;
    constant &= vertex.inputs[i]->constant.has_value();
    quantized |= vertex.inputs[i]->quantized;
  }
  if (first.constant && vertex.outputs.size() == 1) return;
  const auto small = [](const Wire* wire) { return wire == nullptr || is_small(wire->constant->type()); };
  if (!first.shape || (constant && std::ranges::all_of(vertex.inputs, small))) infer_by_lowering(vertex, constant);
  if (!constant) return;
  defer_constants(vertex);
  for (Wire* output : vertex.outputs) output->quantized = quantized;
}

}  // namespace

void set_constant(Wire& wire, Weight weight) {
  const TensorType& type = weight.type();
  wire.dtype = type.dtype;
  wire.shape.emplace(type.shape.begin(), type.shape.end());
  if (is_small(type) && (type.dtype == DType::i64 || type.dtype == DType::i32 || type.dtype == DType::boolean)) {
    try {
      const std::vector<int64_t> values = to_ints(weight.tensor());
      wire.elements.emplace(values.begin(), values.end());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // A missing sidecar is reported by whatever needs it.
    }
  }
  wire.constant = std::move(weight);
}

void copy_facts(const Wire& from, Wire& to) {
  to.dtype = from.dtype;
  to.shape = from.shape;
  to.elements = from.elements;
  to.constant = from.constant;
  to.quantized = from.quantized;
  to.pending_steps = from.pending_steps;
}

void infer_facts(Vertex& vertex, Symbols& symbols) {
  const OpDefinition* definition = find_op(vertex.node);
  if (definition == nullptr || vertex.has_subgraphs()) return;
  try {
    if (const Weight* value = vertex.is("Constant") ? vertex.node.find<Weight>("value") : nullptr) {
      return set_constant(*vertex.out(), *value);
    }
    if (vertex.is("Identity") && vertex.in(0) != nullptr) return copy_facts(*vertex.in(0), *vertex.out());
    if (vertex.is("CastLike") && vertex.in(1) != nullptr && vertex.in(1)->dtype != DType::undefined) {
      Vertex cast;
      cast.node = as_plain_cast(vertex);
      cast.inputs = {vertex.in(0)};
      cast.outputs = vertex.outputs;
      return infer_facts(cast, symbols);
    }
    infer_types(vertex, *definition);
    infer_shapes(vertex, symbols);
    infer_values(vertex, symbols);
  } catch (const Contradiction&) {
    throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // What is not known stays so, and no rule touches it.
  } catch (const NeedsValue&) {  // NOLINT(bugprone-empty-catch)
  }
}

std::vector<Tensor> evaluate_node(const Node& node, const std::vector<Tensor>& inputs) {
  Program program;
  std::vector<TypedValue> operands;
  operands.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    operands.push_back(input.defined() ? as_operand(prim::constant(program, input)) : TypedValue{});
  }
  std::vector<Tensor> results;
  try {
    for (const TypedValue& output : lower_alone(program, node, std::move(operands))) {
      results.push_back(output.value && output.declared != DType::undefined ? as_declared(output) : Tensor());
    }
  } catch (const Error& error) {
    fail_at(node, error);
  }
  return results;
}

Tensor evaluate_op(std::string_view op, const std::vector<Tensor>& inputs, std::vector<Attribute> attributes) {
  const Node node{.op = std::string(op), .opset = 18, .outputs = {"result"}, .attributes = std::move(attributes)};
  return evaluate_node(node, inputs).front();
}

}  // namespace pdiff::passes
