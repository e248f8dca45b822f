#include "runtime/precision/graph_builder.h"

#include <algorithm>
#include <utility>

namespace pdiff {
namespace {

void rename(std::string& name, const Renames& renames) {
  if (const auto found = renames.find(name); found != renames.end()) name = found->second;
}

}  // namespace

void rename_tensors(Node& node, const Renames& renames) {
  Renames captured;
  for (const std::string& name : captured_names(node)) {
    if (const auto found = renames.find(name); found != renames.end()) captured.insert(*found);
  }
  for (std::string& name : node.inputs) rename(name, renames);
  for (std::string& name : node.outputs) rename(name, renames);
  for (Attribute& attribute : node.attributes) {
    auto* subgraph = std::get_if<Subgraph>(&attribute.value);
    if (subgraph == nullptr || captured.empty()) continue;
    Graph copy = **subgraph;
    rename_tensors(copy, captured);
    *subgraph = std::make_shared<const Graph>(std::move(copy));
  }
}

void rename_tensors(Graph& graph, const Renames& renames) {
  if (renames.empty()) return;
  for (auto* values : {&graph.inputs, &graph.outputs, &graph.value_info}) {
    for (ValueInfo& value : *values) rename(value.name, renames);
  }
  for (const auto& [old_name, weight] : std::exchange(graph.initializers, {})) {
    std::string name = old_name;
    rename(name, renames);
    graph.initializers.emplace(std::move(name), weight);
  }
  for (Node& node : graph.nodes) rename_tensors(node, renames);
}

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
