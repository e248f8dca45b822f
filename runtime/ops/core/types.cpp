#include "runtime/ops/core/types.h"

#include <utility>
#include <vector>

#include "runtime/graph/error.h"
#include "runtime/ops/core/lowering.h"
#include "runtime/ops/core/registry.h"

namespace pdiff {
namespace {

DType type_in(const ElementTypes& types, const std::string& name) {
  const auto found = types.find(name);
  return found == types.end() ? DType::undefined : found->second;
}

const Graph* first_subgraph(const Node& node) {
  for (const Attribute& attribute : node.attributes) {
    if (const auto* subgraph = std::get_if<Subgraph>(&attribute.value)) return subgraph->get();
  }
  return nullptr;
}

void infer_node(const Node& node, ElementTypes& types) {
  if (const Graph* body = first_subgraph(node)) {
    const ElementTypes inner = infer_element_types(*body, node, types);
    const size_t skipped = node.is("Loop") ? 1 : 0;  // the condition
    for (size_t i = 0; i < node.outputs.size() && i + skipped < body->outputs.size(); ++i) {
      types[node.outputs[i]] = type_in(inner, body->outputs[i + skipped].name);
    }
    return;
  }
  const OpDefinition* definition = find_op(node);
  std::vector<DType> inputs;
  inputs.reserve(node.inputs.size());
  for (const std::string& name : node.inputs) inputs.push_back(type_in(types, name));
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    types[node.outputs[i]] = definition != nullptr ? definition->type(node, inputs, i) : DType::undefined;
  }
}

ElementTypes infer_from(const Graph& graph, ElementTypes types) {
  types.reserve(graph.nodes.size() + graph.initializers.size());
  for (const ValueInfo& input : graph.inputs) {
    if (input.dtype != DType::undefined) types[input.name] = input.dtype;
  }
  for (const auto& [name, weight] : graph.initializers) types[name] = weight.type().dtype;
  for (const Node& node : graph.nodes) {
    try {
      infer_node(node, types);
    } catch (const Error& error) {
      fail_at(node, error);
    }
  }
  types.erase("");
  return types;
}

}  // namespace

ElementTypes infer_element_types(const Graph& graph) { return infer_from(graph, {}); }

ElementTypes infer_element_types(const Graph& subgraph, const Node& owner, const ElementTypes& outer) {
  ElementTypes types;
  for (const std::string& name : captured_names(owner)) types[name] = type_in(outer, name);
  // A body need not declare its inputs' types: they are those of the node's inputs in the same places.
  for (size_t i = 0; i < subgraph.inputs.size() && i < owner.inputs.size(); ++i) {
    types[subgraph.inputs[i].name] = type_in(outer, owner.inputs[i]);
  }
  return infer_from(subgraph, std::move(types));
}

}  // namespace pdiff
