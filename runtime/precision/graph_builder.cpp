#include "runtime/precision/graph_builder.h"

#include <algorithm>
#include <utility>

namespace pdiff {

void remove_unused(Graph& graph) {
  std::unordered_set<std::string> used;
  for (const ValueInfo& output : graph.outputs) used.insert(output.name);
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](const std::string& name) { return used.contains(name); })) continue;
    for (std::string& name : names_read_by(*node)) used.insert(std::move(name));
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  std::erase_if(graph.initializers, [&](const auto& entry) { return !used.contains(entry.first); });
}

GraphBuilder::GraphBuilder(const Graph& source)
    : graph{.name = source.name, .inputs = source.inputs, .outputs = source.outputs, .origin = source.origin} {
  reserve_names(source);
}

void GraphBuilder::reserve_names(const Graph& source) {
  for (const ValueInfo& input : source.inputs) names_.insert(input.name);
  for (const auto& entry : source.initializers) names_.insert(entry.first);
  for (const Node& each : source.nodes) {
    names_.insert(each.inputs.begin(), each.inputs.end());
    names_.insert(each.outputs.begin(), each.outputs.end());
    for (const Attribute& attribute : each.attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&attribute.value)) reserve_names(**subgraph);
    }
  }
}

std::string GraphBuilder::new_name(std::string wanted) {
  while (!names_.insert(wanted).second) wanted += '~';
  return wanted;
}

std::string GraphBuilder::constant(const std::string& wanted, Weight value) {
  return graph.initializers.emplace(new_name(wanted), std::move(value)).first->first;
}

std::string GraphBuilder::node(std::string op, int opset, std::vector<std::string> inputs, std::string output,
                               std::vector<Attribute> attributes) {
  graph.nodes.push_back({.op = std::move(op),
                         .opset = opset,
                         .inputs = std::move(inputs),
                         .outputs = {output},
                         .attributes = std::move(attributes)});
  return output;
}

std::string GraphBuilder::cast(std::string input, DType to, std::string output) {
  constexpr int kOldestOpset = 9;
  return node("Cast", kOldestOpset, {std::move(input)}, std::move(output), {{"to", static_cast<int64_t>(to)}});
}

}  // namespace pdiff
