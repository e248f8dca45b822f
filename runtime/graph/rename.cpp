#include "runtime/graph/rename.h"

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

}  // namespace pdiff
