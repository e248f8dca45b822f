#include "runtime/drift/diagnosis/run_graph.h"

#include <algorithm>
#include <unordered_set>

#include "runtime/drift/signature.h"
#include "runtime/graph/convert.h"

namespace pdiff::diagnosis {
namespace {

constexpr size_t kLongestChain = 256;  // nodes, roundings included; hand-written formulas are far shorter

Grid float_grid(const kernels::FloatFormat& format) {
  return {.name = std::string(format.name), .format = format, .low = -format.max(), .high = format.max()};
}

std::string integer_name(DType type) {
  switch (type) {
    case DType::u8: return "u8";
    case DType::u16: return "u16";
    case DType::i16: return "s16";
    default: return std::string(name_of(type));
  }
}

}  // namespace

bool is_rounding(const Node& node) { return (node.domain == "pdiff" && node.op == "Round") || passes_values_on(node); }

bool is_quantizer(const Node& node) { return node.op.ends_with("QuantizeLinear") && !node.inputs.empty(); }

bool is_rearranging(const Node& node) {
  return is_one_of(node, {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Slice", "Tile"});
}

RunGraph::RunGraph(const Model& reference, const Variant& variant)
    : graph_(variant.emulated->graph), flow_(graph_), types_(infer_element_types(graph_)) {
  for (const ValueInfo& input : reference.graph.inputs) partners_.emplace(input.name, input.name);
  for (const auto& [name, weight] : reference.graph.initializers) partners_.emplace(name, name);
  for (const Node& node : reference.graph.nodes) {
    for (const std::string& name : node.outputs) {
      if (variant.model == &reference) {
        partners_[name] = name;
      } else if (const auto partner = variant.partners->find(name); partner != variant.partners->end()) {
        partners_[partner->second] = name;  // of several, the last: a Relu rather than the Conv that absorbed it
      }
    }
  }
  const std::vector<int> outputs = pair_by_name_or_place(reference.graph.outputs, graph_.outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] >= 0) partners_[graph_.outputs[outputs[i]].name] = reference.graph.outputs[i].name;
  }
}

DType RunGraph::type_of(std::string_view tensor) const {
  const auto type = types_.find(std::string(tensor));
  return type != types_.end() ? type->second : DType::undefined;
}

bool RunGraph::is_float(std::string_view tensor) const { return pdiff::is_float(type_of(tensor)); }

const Weight* RunGraph::stored(std::string_view tensor) const {
  const std::string_view source = before_rounding(tensor);
  if (const auto found = graph_.initializers.find(source); found != graph_.initializers.end()) return &found->second;
  const Node* node = flow_.producer(source);
  return node != nullptr && node->is("Constant") ? node->find<Weight>("value") : nullptr;
}

std::optional<double> RunGraph::scalar(std::string_view tensor) const {
  const std::string_view source = before_rounding(tensor);
  const Weight* weight = stored(source);
  if (!is_float(source) || (weight != nullptr && element_count(weight->type().shape) != 1)) return std::nullopt;
  const std::vector<double> values = flow_.constant(source);
  return values.size() == 1 ? std::optional(values[0]) : std::nullopt;
}

bool RunGraph::has_weights(const Node& node) const {
  if (is_rounding(node) || is_rearranging(node)) return false;
  return std::ranges::any_of(node.inputs, [&](std::string_view input) {
    if (const Node* node = maker(input); node != nullptr && is_rearranging(*node)) input = node->inputs[0];
    const Weight* weight = stored(input);
    if (weight == nullptr) return false;
    const Shape& shape = weight->type().shape;
    return std::ranges::count_if(shape, [](int64_t size) { return size > 1; }) > 1;
  });
}

std::string_view RunGraph::before_rounding(std::string_view tensor) const {
  for (const Node* node = flow_.producer(tensor); node != nullptr && is_rounding(*node);
       node = flow_.producer(tensor)) {
    if (node->is("Cast") && !is_float(node->inputs[0])) break;
    tensor = node->inputs[0];
  }
  return tensor;
}

std::string_view RunGraph::after_rounding(std::string_view tensor) const {
  for (std::string_view next = tensor;;) {
    const auto uses = flow_.uses(next);
    const auto use = std::ranges::find_if(uses, [](const auto& u) { return u.slot == 0 && is_rounding(*u.node); });
    if (use == uses.end()) return tensor;
    next = use->node->outputs[0];
    if (!is_quantizer(*use->node)) tensor = next;
  }
}

std::vector<Dataflow::Use> RunGraph::readers(std::string_view tensor) const {
  std::vector<Dataflow::Use> found;
  for (std::vector<std::string_view> pending{tensor}; !pending.empty();) {
    const auto uses = flow_.uses(pending.back());
    pending.pop_back();
    for (const Dataflow::Use& use : uses) {
      if (is_rounding(*use.node)) {
        if (use.slot == 0) pending.push_back(use.node->outputs[0]);
      } else if (!is_one_of(*use.node, {"Shape", "Size"}) && types_.contains(use.node->outputs.front())) {
        found.push_back(use);
      }
    }
  }
  return found;
}

bool RunGraph::is_output(std::string_view tensor) const {
  for (std::vector<std::string_view> pending{tensor}; !pending.empty();) {
    const std::string_view name = pending.back();
    pending.pop_back();
    if (flow_.is_output(name)) return true;
    for (const Dataflow::Use& use : flow_.uses(name)) {
      if (use.slot == 0 && (is_rounding(*use.node) || is_rearranging(*use.node)))
        pending.push_back(use.node->outputs[0]);
    }
  }
  return false;
}

std::string_view RunGraph::name_in_file(std::string_view tensor) const {
  const std::string_view source = before_rounding(tensor);
  return source.substr(0, source.rfind("~exact"));
}

std::vector<std::string_view> RunGraph::forms_of(std::string_view tensor) const {
  std::vector<std::string_view> forms{tensor};
  const std::string_view first = before_rounding(tensor);
  for (std::string_view name = after_rounding(tensor);; name = flow_.producer(name)->inputs[0]) {
    forms.push_back(name);
    if (name == first || flow_.producer(name) == nullptr || !is_rounding(*flow_.producer(name))) return forms;
  }
}

std::string_view RunGraph::partner(std::string_view tensor) const {
  for (const std::string_view name : forms_of(tensor)) {
    if (const auto found = partners_.find(name); found != partners_.end()) return found->second;
  }
  return {};
}

Grid RunGraph::quantizer_grid(const Node& quantizer, DType type) const {
  const auto format = format_of(type);
  Grid grid = format ? float_grid(*format) : Grid{.name = integer_name(type)};
  if (const auto range = range_of(type)) grid.low = range->min, grid.high = range->max;
  grid.is_quantizer = true;
  grid.saturates = !format || (format->bits() <= 8 && quantizer.get_int("saturate", 1) != 0);
  grid.scale = scalar(input_at(quantizer, 1)).value_or(0);
  const std::vector<double> zero_point = flow_.constant(input_at(quantizer, 2));
  const double offset = zero_point.empty() ? 0 : zero_point[0];
  grid.low = (grid.low - offset) * grid.scale;
  grid.high = (grid.high - offset) * grid.scale;
  return grid;
}

std::optional<Grid> RunGraph::own_grid(std::string_view tensor) const {
  const Node* node = flow_.producer(tensor);
  if (node != nullptr && is_quantizer(*node)) return quantizer_grid(*node, type_of(tensor));
  if (node != nullptr && is_stored_codes(*this, *node)) return quantizer_grid(*node, type_of(node->inputs[0]));
  const bool emulated = node != nullptr && node->domain == "pdiff" && node->op == "Round";
  const auto format = format_of(emulated ? dtype_from_onnx(node->get<int64_t>("to")) : type_of(tensor));
  if (!format) return std::nullopt;
  Grid grid = float_grid(*format);
  grid.saturates = node != nullptr && is_rounding(*node) && format->bits() <= 8 && node->get_int("saturate", 1) != 0;
  return grid;
}

std::optional<Grid> RunGraph::grid(std::string_view tensor) const {
  for (;; tensor = flow_.producer(tensor)->inputs[0]) {
    if (auto found = own_grid(tensor)) return found;
    if (flow_.producer(tensor) == nullptr || !is_rounding(*flow_.producer(tensor))) return std::nullopt;
  }
}

/// `visit(tensor, producer)` says whether to go on behind it. False if the walk was cut short.
template <class Visit>
bool RunGraph::walk_back(std::vector<std::string_view> tensors, const Visit& visit) const {
  std::unordered_set<std::string_view> seen(tensors.begin(), tensors.end());
  for (size_t next = 0; next < tensors.size(); ++next) {
    if (next == kLongestChain) return false;
    const Node* node = flow_.producer(tensors[next]);
    if (!visit(tensors[next], node) || node == nullptr) continue;
    const bool through_codes = is_rounding(*node) && !node->is("Cast");
    for (const std::string& input : node->inputs) {
      if ((through_codes || is_float(input)) && seen.insert(input).second) tensors.push_back(input);
      if (is_rounding(*node)) break;
    }
  }
  return true;
}

Chain RunGraph::chain_behind(std::string_view tensor) const {
  Chain chain;
  const bool complete = walk_back({tensor}, [&](std::string_view name, const Node* node) {
    if (node == nullptr) {
      chain.reads_input |= !graph_.initializers.contains(name);
      return false;
    }
    chain.nodes.push_back(node);
    chain.reads_integers |= node->is("Range") || (node->is("Cast") && !is_float(node->inputs[0]));
    const bool ends = has_weights(*node);
    chain.is_deep |= ends;
    return !ends;
  });
  chain.is_deep |= !complete;
  return chain;
}

std::vector<const Node*> RunGraph::island_around(std::string_view tensor) const {
  std::vector<const Node*> island;
  if (const Node* node = maker(tensor)) island.push_back(node);
  for (std::vector<std::string_view> pending{before_rounding(tensor)}; !pending.empty();) {
    const std::vector<Dataflow::Use> uses = readers(pending.back());
    pending.pop_back();
    for (const Dataflow::Use& use : uses) {
      island.push_back(use.node);
      if (use.slot == 0 && is_rearranging(*use.node)) pending.push_back(use.node->outputs[0]);
    }
  }
  return island;
}

bool RunGraph::is_probability(std::string_view tensor) const {
  const Node* node = maker(tensor);
  while (node != nullptr && is_rearranging(*node)) node = maker(node->inputs[0]);
  return node != nullptr && is_one_of(*node, {"Softmax", "Sigmoid", "HardSigmoid"});
}

bool is_stored_codes(const RunGraph& graph, const Node& node) {
  if (!node.op.ends_with("DequantizeLinear") || node.inputs.empty()) return false;
  const Node* source = graph.flow().producer(node.inputs[0]);
  return (source == nullptr || source->is("Constant")) && graph.stored(node.inputs[0]) != nullptr;
}

const Node* RunGraph::cast_before(const Node& node) const {
  const Node* cast = nullptr;
  bool mixed = false;
  const bool complete = walk_back({node.outputs.front()}, [&](std::string_view name, const Node* producer) {
    if (producer != nullptr && producer->is("Cast") && type_of(name) == DType::f32) {
      if (cast == nullptr) cast = producer;
      return false;
    }
    mixed |= producer == nullptr ? !graph_.initializers.contains(name) : has_weights(*producer);
    return !mixed;
  });
  return complete && !mixed ? cast : nullptr;
}

}  // namespace pdiff::diagnosis
