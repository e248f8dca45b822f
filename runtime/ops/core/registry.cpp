#include "runtime/ops/core/registry.h"

#include <algorithm>
#include <map>
#include <set>

namespace pdiff {
namespace {

std::map<std::string_view, OpDefinition>& definitions() {
  static std::map<std::string_view, OpDefinition> by_name;
  return by_name;
}

}  // namespace

OpFamily::OpFamily(std::initializer_list<OpDefinition> family) {
  for (const OpDefinition& definition : family) definitions().emplace(definition.name, definition);
}

std::string qualified_op(const Node& node) { return node.domain.empty() ? node.op : node.domain + "::" + node.op; }

const OpDefinition* find_op(const Node& node) {
  const auto found = definitions().find(qualified_op(node));
  return found == definitions().end() ? nullptr : &found->second;
}

bool draws_random_values(const Node& node) {
  for (const Attribute& attribute : node.attributes) {
    const auto* subgraph = std::get_if<Subgraph>(&attribute.value);
    if (subgraph != nullptr && std::any_of((*subgraph)->nodes.begin(), (*subgraph)->nodes.end(), draws_random_values)) {
      return true;
    }
  }
  const bool may_train = node.is("Dropout") && node.inputs.size() > 2;
  return node.op.starts_with("Random") || node.is("Bernoulli") || node.is("Multinomial") || may_train;
}

std::vector<std::string> supported_ops() {
  std::vector<std::string> names;
  for (const auto& entry : definitions()) names.emplace_back(entry.first);
  return names;
}

std::vector<std::string> unsupported_ops(const Graph& graph) {
  std::set<std::string> names;
  for_each_node(graph, [&](const Node& node) {
    if (find_op(node) == nullptr) names.insert(qualified_op(node));
  });
  return {names.begin(), names.end()};
}

}  // namespace pdiff
