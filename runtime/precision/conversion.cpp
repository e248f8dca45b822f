#include "runtime/precision/conversion.h"

#include <algorithm>
#include <utility>

#include "runtime/graph/error.h"
#include "runtime/ops/core/types.h"
#include "runtime/ops/nn/product.h"
#include "runtime/passes/opset.h"
#include "runtime/precision/graph_builder.h"
#include "runtime/precision/narrow_types.h"
#include "runtime/precision/rounding_plan.h"
#include "runtime/precision/stored_tensors.h"

namespace pdiff {
namespace {

/// Stores the codes and scales of weights, and smoothed weights, in place of the nodes that compute them.
void store_quantized_weights(Graph& graph) {
  const StoredTensors stored(graph);
  std::unordered_map<std::string, const Node*> fixed;  // with the node that makes each
  for (const auto& entry : graph.initializers) fixed[entry.first] = nullptr;
  std::unordered_set<std::string> wanted;
  for (const Node& node : graph.nodes) {
    const bool is_ours = node.origin == nullptr && node.outputs.size() == 1;
    if (is_ours && node.is("DequantizeLinear")) wanted.insert(node.inputs.begin(), node.inputs.end());
    if (node.has(kStoredAttribute)) wanted.insert(node.outputs[0]);
    const bool reads_fixed =
        !node.inputs.empty() &&
        std::ranges::all_of(names_read_by(node), [&](const std::string& name) { return fixed.contains(name); });
    for (const std::string& name : node.outputs) {
      if ((is_ours && reads_fixed) || stored.is_fixed(name)) fixed[name] = &node;
    }
  }
  std::map<std::string, Weight, std::less<>> weights;
  for (const std::string& name : wanted) {
    const auto found = fixed.find(name);
    if (found == fixed.end() || found->second == nullptr || found->second->is("DequantizeLinear")) continue;
    weights.emplace(name, computed_weight(graph, name, [&](const std::string& tensor) { return fixed.at(tensor); }));
  }
  std::erase_if(graph.nodes,
                [&](const Node& node) { return node.outputs.size() == 1 && weights.contains(node.outputs[0]); });
  graph.initializers.merge(weights);
  remove_unused(graph);
}

/// Has every weight written anew. Otherwise a few biases would tie the result to all of the original's sidecar.
void detach_weights(Graph& graph) {
  const auto detach = [](Weight& weight) {
    const auto load = [original = weight] { return original.read_once(); };
    weight = Weight(weight.type(), load, weight.origin());
  };
  for (auto& entry : graph.initializers) detach(entry.second);
  for (Node& node : graph.nodes) {
    for (Attribute& attribute : node.attributes) {
      if (auto* weight = std::get_if<Weight>(&attribute.value)) detach(*weight);
      if (auto* subgraph = std::get_if<Subgraph>(&attribute.value)) {
        Graph copy = **subgraph;
        detach_weights(copy);
        *subgraph = std::make_shared<const Graph>(std::move(copy));
      }
    }
  }
}

/// The emulation gives an input's name to its rounded value.
void restore_input_names(const Graph& original, Graph& graph) {
  GraphBuilder names(graph);
  Renames renames;
  for (size_t i = 0; i < original.inputs.size(); ++i) {
    const std::string& name = original.inputs[i].name;
    if (graph.inputs[i].name == name) continue;
    renames[graph.inputs[i].name] = name;
    renames[name] = names.new_name(name + "~rounded");
  }
  rename_tensors(graph, renames);
}

void restore_value_info(const Graph& original, Graph& graph) {
  const ElementTypes types = infer_element_types(graph);
  for (const ValueInfo& value : original.value_info) {
    const auto type = types.find(value.name);
    if (type == types.end()) continue;
    graph.value_info.push_back(value);
    if (type->second != DType::undefined) graph.value_info.back().dtype = type->second;
  }
}

/// No more than bf16 needs for nearly every operator, and none that the model's nodes cannot reach.
int newest_useful_opset(const Model& model) {
  constexpr int kWidestBf16Support = 22;
  int opset = std::max(kWidestBf16Support, standard_opset(model));
  while (opset > standard_opset(model) && !obstacle_to_opset(model.graph, opset).empty()) --opset;
  return opset;
}

}  // namespace

Emulation convert_model(const Model& model, Policy policy, bool keep_io_types) {
  require(policy.emulates(), "there is nothing to convert: name a narrow --precision or a --policy");
  require_no_scales_in_subgraphs(model.graph, policy);
  policy.view = Policy::View::file;
  Emulation result = plan_emulation(model, policy);
  Graph& graph = result.model.graph;
  for_each_node(graph, [](const Node& node) {
    require(!node.has(nn::kAccumulatorAttribute),
            "ONNX cannot ask for a narrow accumulator, which the policy gives '{}'", node.label());
  });
  if (policy.device_arithmetic)
    result.warnings.emplace_back("the file holds the device's scales, but not its own arithmetic");
  if (policy.quantizes()) store_quantized_weights(graph);
  const int opset =
      declare_narrow_types(graph, policy.quantizes() ? NarrowTypeOptions{0, true}
                                                     : NarrowTypeOptions{newest_useful_opset(model), keep_io_types});
  restore_input_names(model.graph, graph);
  restore_value_info(model.graph, graph);
  raise_opset(result.model, opset);
  detach_weights(graph);
  return result;
}

}  // namespace pdiff
