#include "runtime/drift/diagnosis/cures.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "runtime/precision/selector.h"

namespace pdiff::diagnosis {
namespace {

using Nodes = std::set<const Node*>;  // of one graph, so in its order

bool is_costly(const Node& node) {
  return node.op.contains("MatMul") || node.op.contains("Conv") || node.op.contains("Attention") ||
         is_one_of(node, {"Gemm", "Einsum", "LSTM", "GRU", "RNN"});
}

Nodes counterparts(const Examination& examination, const std::vector<const Node*>& island, const Dataflow& flow) {
  const Graph& graph = examination.patient().graph;
  const bool is_own = &examination.patient() == examination.variant().model;
  std::unordered_map<std::string_view, const Node*> by_label;
  for (const Node& node : graph.nodes) by_label.emplace(node.label(), &node);
  Nodes nodes;
  for (const Node* node : island) {
    const auto namesake = by_label.find(node->label());
    if (namesake != by_label.end() && namesake->second->op == node->op) {
      nodes.insert(namesake->second);
    } else if (!is_own && !is_rounding(*node)) {
      const Node* partner = flow.producer(examination.graph().partner(node->outputs.front()));
      if (partner != nullptr) nodes.insert(partner);
    }
  }
  return nodes;
}

/// A Cast or Identity inside an island would round what passes through it.
void close_gaps(Nodes& nodes, const Graph& graph, const Dataflow& flow) {
  for (const Node* node : Nodes(nodes)) {
    for (const std::string& input : node->inputs) {
      std::vector<const Node*> gap;
      const Node* source = flow.producer(input);
      for (; source != nullptr && is_rounding(*source); source = flow.producer(source->inputs[0]))
        gap.push_back(source);
      if (source == nullptr || nodes.contains(source)) nodes.insert(gap.begin(), gap.end());
    }
  }
  // An input is rounded for all of its readers if any lies outside.
  for (const ValueInfo& input : graph.inputs) {
    const auto uses = flow.uses(input.name);
    if (!is_float(input.dtype) || std::ranges::none_of(uses, [&](const auto& use) { return nodes.contains(use.node); }))
      continue;
    for (const Dataflow::Use& use : uses) {
      if (!is_costly(*use.node) && !is_one_of(*use.node, {"Shape", "Size"})) nodes.insert(use.node);
    }
  }
  // Constants stay exact by themselves when only the island reads them.
  std::erase_if(nodes, [](const Node* node) { return node->is("Constant"); });
}

/// "layers.12/norm" gives "layers.*/norm".
std::string in_any_layer(std::string name) {
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    const size_t end = std::min(name.find_first_not_of("0123456789", dot + 1), name.size());
    if (end > dot + 1 && (end == name.size() || name[end] == '/' || name[end] == '.'))
      name.replace(dot + 1, end - dot - 1, "*");
  }
  return name;
}

/// Each node is named by the widest of its scope and its label that picks no costly node besides.
std::vector<std::string> patterns_for(const Graph& graph, const Nodes& nodes) {
  constexpr size_t kFewEnough = 4;
  std::vector<std::string> patterns;
  std::unordered_set<const Node*> covered;
  std::set<std::string> tried;
  const auto take = [&](const std::string& pattern, const Node* wanted) {
    if (pattern.empty() || !tried.insert(pattern).second) return false;
    std::vector<const Node*> picked;
    for (const size_t index : select_nodes(graph, {.globs = {pattern}})) picked.push_back(&graph.nodes[index]);
    size_t gained = 0;
    for (const Node* node : picked) {
      if (is_costly(*node) && !nodes.contains(node)) return false;
      gained += nodes.contains(node) && !covered.contains(node);
    }
    if (gained < 2 || !std::ranges::contains(picked, wanted)) return false;
    covered.insert(picked.begin(), picked.end());
    patterns.push_back(pattern);
    return true;
  };
  for (const Node* node : nodes) {
    if (covered.contains(node)) continue;
    const bool widened = nodes.size() > kFewEnough && take(in_any_layer(node->scope), node);
    const std::string general = in_any_layer(node->label());
    if (!widened && (general == node->label() || !take(general, node))) patterns.push_back(node->label());
  }
  return patterns;
}

}  // namespace

void name_island(const Examination& examination, const std::vector<const Node*>& island, Cure& cure) {
  if (island.empty()) return;
  const Graph& graph = examination.patient().graph;
  const Dataflow flow(graph);
  Nodes nodes = counterparts(examination, island, flow);
  close_gaps(nodes, graph, flow);
  for (const Node* node : nodes) cure.keep_fp32.push_back(node->label());
  if (cure.rewrite == Cure::Rewrite::none) cure.patterns = patterns_for(graph, nodes);
}

}  // namespace pdiff::diagnosis
