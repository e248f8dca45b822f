#include "runtime/passes/report.h"

#include <algorithm>

#include "runtime/passes/opset.h"

namespace pdiff {

void PassReport::begin(const Model& model) {
  if (opset_before != 0) return;
  for_each_node(model.graph, [&](const Node& /*node*/) { ++nodes_before; });
  opset_before = standard_opset(model);
}

void PassReport::end(const Model& model) {
  constexpr std::string_view kFused[] = {"LayerNormalization", "RMSNormalization", "Gelu", "RotaryEmbedding",
                                         "Attention"};
  nodes_after = 0;
  fused.clear();
  for_each_node(model.graph, [&](const Node& node) {
    ++nodes_after;
    if (node.domain.empty() && std::ranges::contains(kFused, node.op)) ++fused[node.op];
  });
  opset_after = standard_opset(model);
}

void PassReport::count(const std::string& pass, const std::string& rule, int64_t times) {
  auto entry = std::ranges::find_if(applied, [&](const Applied& a) { return a.pass == pass && a.rule == rule; });
  if (entry == applied.end()) entry = applied.insert(entry, {pass, rule});
  entry->count += times;
}

void PassReport::refuse(const std::string& rule, const std::string& reason, const std::string& node) {
  auto entry = std::ranges::find_if(refusals, [&](const Refusal& r) { return r.rule == rule && r.reason == reason; });
  if (entry == refusals.end()) entry = refusals.insert(entry, {rule, reason, node});
  ++entry->count;
}

void PassReport::note(const std::string& sentence) {
  if (!std::ranges::contains(notes, sentence)) notes.push_back(sentence);
}

}  // namespace pdiff
