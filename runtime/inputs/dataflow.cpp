#include "runtime/inputs/dataflow.h"

#include <algorithm>

#include "runtime/graph/convert.h"

namespace pdiff {

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::contains(ops, node.op);
}

std::string_view input_at(const Node& node, size_t slot) {
  return slot < node.inputs.size() ? node.inputs[slot] : std::string_view();
}

Dataflow::Dataflow(const Graph& graph) {
  add(graph);
  for (const ValueInfo& input : graph.inputs) entries_[input.name].declared = &input;
}

void Dataflow::add(const Graph& graph) {
  for (const auto& [name, weight] : graph.initializers) entries_[name].weight = &weight;
  for (const ValueInfo& value : graph.value_info) entries_[value.name].declared = &value;
  for (const ValueInfo& value : graph.outputs) entries_[value.name].is_output = true;
  for (const Node& node : graph.nodes) {
    for (size_t slot = 0; slot < node.inputs.size(); ++slot) entries_[node.inputs[slot]].uses.push_back({&node, slot});
    for (const std::string& output : node.outputs) entries_[output].producer = &node;
    for (const Attribute& attribute : node.attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&attribute.value)) add(**subgraph);
      if (node.is("Constant") && !node.outputs.empty()) {
        entries_[node.outputs[0]].weight = std::get_if<Weight>(&attribute.value);
      }
    }
  }
  entries_.erase("");
}

const Dataflow::Entry& Dataflow::entry(std::string_view name) const {
  static const Entry kUnknown;
  const auto found = entries_.find(name);
  return found != entries_.end() ? found->second : kUnknown;
}

const Dataflow::Entry& Dataflow::behind(std::string_view name, std::initializer_list<std::string_view> ops) const {
  constexpr int kMaxSteps = 8;
  const Entry* current = &entry(name);
  for (int step = 0; step < kMaxSteps && current->producer != nullptr && is_one_of(*current->producer, ops); ++step) {
    current = &entry(input_at(*current->producer, 0));
  }
  return *current;
}

std::span<const Dataflow::Use> Dataflow::uses(std::string_view name) const { return entry(name).uses; }
const Node* Dataflow::producer(std::string_view name) const { return entry(name).producer; }
bool Dataflow::is_output(std::string_view name) const { return entry(name).is_output; }

std::optional<int64_t> Dataflow::size_of_axis(std::string_view name, int64_t axis) const {
  const Entry& source = behind(name, {"Identity", "Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"});
  std::vector<Dim> dims;
  if (source.weight != nullptr) {
    for (const int64_t size : source.weight->type().shape) dims.push_back({size});
  } else if (source.declared != nullptr && source.declared->dims) {
    dims = *source.declared->dims;
  }
  if (axis < 0) axis += std::ssize(dims);
  return axis >= 0 && axis < std::ssize(dims) ? dims[axis].size : std::nullopt;
}

std::vector<double> Dataflow::constant(std::string_view name) const {
  constexpr int64_t kMaxElements = 4096;
  const Entry& source = behind(name, {"Identity", "Cast", "CastLike", "Unsqueeze", "Reshape", "Expand"});
  if (source.weight != nullptr) {
    const TensorType& type = source.weight->type();
    if (type.dtype == DType::undefined || element_count(type.shape) > kMaxElements) return {};
    return to_doubles(source.weight->tensor());
  }
  if (source.producer == nullptr || !source.producer->is("Constant")) return {};
  for (const Attribute& attribute : source.producer->attributes) {
    if (const auto* value = std::get_if<float>(&attribute.value)) return {*value};
    if (const auto* value = std::get_if<int64_t>(&attribute.value)) return {static_cast<double>(*value)};
  }
  return {};
}

}  // namespace pdiff
