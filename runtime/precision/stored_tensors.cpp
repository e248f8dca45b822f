#include "runtime/precision/stored_tensors.h"

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/graph/convert.h"
#include "runtime/ops/core/lowering.h"
#include "runtime/ops/core/program.h"
#include "runtime/ops/core/registry.h"

namespace pdiff {
namespace {

bool only_rearranges(const Node& node) {
  return is_any(node, {"Identity", "Cast", "CastLike", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze",
                       "Expand", "Slice", "Split", "Concat"});
}

bool has_two_axes(const Weight& weight) {
  return std::ranges::count_if(weight.type().shape, [](int64_t size) { return size > 1; }) > 1;
}

/// A copy that forgets the weights it reads.
Graph with_own_weights(Graph graph) {
  for (auto& [name, weight] : graph.initializers) {
    const auto load = [shared = weight] { return shared.read_once(); };
    weight = Weight(weight.type(), load, nullptr);
  }
  return graph;
}

}  // namespace

bool is_product(const Node& node) {
  return node.inputs.size() >= 2 && is_any(node, {"MatMul", "Gemm", "Conv", "ConvTranspose"});
}

bool is_index_input(const Node& node, size_t input) {
  const OpDefinition* definition = find_op(node);
  return definition != nullptr && input < 32 && (definition->index_inputs >> input & 1) != 0;
}

std::vector<std::string> data_read_by(const Node& node) {
  std::vector<std::string> names = captured_names(node);
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    if (!node.inputs[input].empty() && !is_index_input(node, input)) names.push_back(node.inputs[input]);
  }
  return names;
}

std::unordered_set<std::string_view> find_unvarying(const Graph& graph) {
  std::unordered_set<std::string_view> unvarying;
  for (const auto& entry : graph.initializers) unvarying.insert(entry.first);
  const auto is_unvarying = [&](const std::string& name) { return unvarying.contains(name); };
  for (const Node& node : graph.nodes) {
    if (is_any(node, {"Shape", "Size"}) ||
        (!draws_random_values(node) && std::ranges::all_of(names_read_by(node), is_unvarying))) {
      unvarying.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  return unvarying;
}

StoredTensors::StoredTensors(const Graph& graph) : graph_(graph) {
  for (const auto& [name, weight] : graph.initializers) tensors_[name] = {has_two_axes(weight)};
  for (const Node& node : graph.nodes) {
    if (!node.is("Constant") && !only_rearranges(node) && !node.has(kStoredAttribute)) continue;
    const std::vector<std::string> data = data_read_by(node);
    if (!std::ranges::all_of(data, [&](const std::string& name) { return contains(name); })) continue;
    const Weight* value = node.is("Constant") ? node.find<Weight>("value") : nullptr;
    const Entry entry{(value != nullptr && has_two_axes(*value)) ||
                          std::ranges::any_of(data, [&](const std::string& name) { return is_matrix(name); }),
                      std::ranges::all_of(names_read_by(node), [&](const std::string& name) { return is_fixed(name); }),
                      &node};
    for (const std::string& output : node.outputs) {
      if (!output.empty()) tensors_[output] = entry;
    }
  }
}

bool StoredTensors::is_fixed(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() && found->second.fixed;
}

Weight StoredTensors::value(const std::string& name) const {
  const Node* producer = tensors_.at(name).producer;
  if (producer == nullptr) return graph_.initializers.at(name);
  if (producer->is("Constant") && producer->has("value")) return producer->get<Weight>("value");
  return computed_weight(graph_, name, [&](const std::string& tensor) { return tensors_.at(tensor).producer; });
}

std::optional<size_t> StoredTensors::weight_input(const Node& node) const {
  if (!is_product(node)) return std::nullopt;
  if (is_fixed(node.inputs[1])) return 1;
  if (is_any(node, {"MatMul", "Gemm"}) && is_fixed(node.inputs[0]) && is_matrix(node.inputs[0])) return 0;
  return std::nullopt;
}

Graph with_outer_weights(const Subgraph& subgraph, const StoredTensors& outer) {
  Graph copy = *subgraph;
  for (const std::string& name : captured_names({.attributes = {{"", subgraph}}})) {
    if (outer.is_fixed(name)) copy.initializers.emplace(name, outer.value(name));
  }
  return copy;
}

Weight computed_weight(const Graph& graph, const std::string& name,
                       const std::function<const Node*(const std::string&)>& producer_of) {
  Graph part{.outputs = {{.name = name}}};
  std::set<const Node*> nodes;
  for (std::vector<std::string> pending{name}; !pending.empty();) {
    const std::string tensor = std::move(pending.back());
    pending.pop_back();
    const Node* node = producer_of(tensor);
    if (node == nullptr) part.initializers.emplace(tensor, graph.initializers.at(tensor));
    if (node == nullptr || !nodes.insert(node).second) continue;
    for (std::string& input : names_read_by(*node)) pending.push_back(std::move(input));
  }
  for (const Node* node : nodes) part.nodes.push_back(*node);
  const TensorType type = infer_output_types(with_own_weights(part), {}).at(0);
  const auto load = [type, part = std::move(part)] {
    const Graph own = with_own_weights(part);
    Program program;
    return convert(prim::read(Lowering(program, own).lower_graph().at(0).value), type.dtype);
  };
  return {type, load, nullptr};
}

OperandAxes operand_axes(const Node& product, size_t input) {
  if (product.is("Conv")) return {1, 0};
  if (product.is("ConvTranspose")) return input == 0 ? OperandAxes{1, 0} : OperandAxes{0, 1};
  const bool transposed = product.get_int(input == 0 ? "transA" : "transB", 0) != 0;
  return (input == 0) != transposed ? OperandAxes{-1, -2} : OperandAxes{-2, -1};
}

}  // namespace pdiff
