#include "runtime/precision/rounding_plan.h"

#include <algorithm>

#include "runtime/ops/core/registry.h"
#include "runtime/precision/selector.h"

namespace pdiff {

RoundingPlan::RoundingPlan(const Graph& graph, const ElementTypes& types, const Policy& policy)
    : graph_(graph), types_(types), roles_(graph.nodes.size(), Role::narrow), stored_(graph) {
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& output : graph.nodes[index].outputs) producers_.emplace(output, index);
  }
  for (const size_t index : select_nodes(graph, {.globs = policy.keep_fp32})) roles_[index] = Role::island;
  if (policy.keep_casts) find_after_casts();
  find_indexing();
  find_rounded();
  // Wider floats keep their type, and narrower ones are a quantizer's codes.
  std::erase_if(rounded_, [&](const std::string& name) {
    const auto type = types.find(name);
    return type == types.end() || !is_float(type->second) || bits_of(type->second) < 16 || bits_of(type->second) > 32;
  });
}

RoundingPlan::Role RoundingPlan::role_of_producer(const std::string& tensor) const {
  const auto producer = producers_.find(tensor);
  return producer == producers_.end() ? Role::narrow : roles_[producer->second];
}

/// A Cast to float32 holds for what is computed from such Casts and from constants alone, up to a weight matrix.
void RoundingPlan::find_after_casts() {
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const Node& node = graph_.nodes[index];
    if (roles_[index] != Role::narrow) continue;
    const bool product = is_any(node, {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"});
    bool follows_cast = false;
    bool mixes = false;
    for (const std::string& name : data_read_by(node)) {
      const auto type = types_.find(name);
      if (type == types_.end() || !is_float(type->second)) continue;
      const bool kept = role_of_producer(name) == Role::after_cast;
      follows_cast |= kept;
      mixes |= stored_.contains(name) ? product && stored_.is_matrix(name) : !kept;
    }
    const bool widens = node.is("Cast") && node.get_int("to", 0) == static_cast<int64_t>(DType::f32);
    if (widens || (follows_cast && !mixes)) roles_[index] = Role::after_cast;
  }
}

void RoundingPlan::find_indexing() {
  std::unordered_set<std::string> data;
  for (const ValueInfo& output : graph_.outputs) data.insert(output.name);
  for (size_t index = graph_.nodes.size(); index-- > 0;) {
    const Node& node = graph_.nodes[index];
    // These choose by their input's values, which a device has rounded.
    const bool chooses = is_any(node, {"ArgMax", "ArgMin", "TopK", "NonZero", "NonMaxSuppression", "MaxPool", "Unique",
                                       "Multinomial", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}) &&
                         std::any_of(node.inputs.begin(), node.inputs.end(), [&](const std::string& name) {
                           return types_.contains(name) && is_float(types_.at(name));
                         });
    if (chooses || std::any_of(node.outputs.begin(), node.outputs.end(),
                               [&](const std::string& name) { return data.contains(name); })) {
      for (std::string& name : data_read_by(node)) data.insert(std::move(name));
    } else {
      roles_[index] = Role::indexing;
    }
  }
}

bool RoundingPlan::demands_rounding(size_t node, const std::string& tensor) const {
  if (roles_[node] != Role::after_cast) return roles_[node] == Role::narrow;
  return role_of_producer(tensor) == Role::narrow && !stored_.contains(tensor);
}

/// Readers come first, so that a weight's Transpose or Cast can follow the island that alone reads it.
void RoundingPlan::find_rounded() {
  for (const ValueInfo& output : graph_.outputs) rounded_.insert(output.name);
  for (size_t index = graph_.nodes.size(); index-- > 0;) {
    const Node& node = graph_.nodes[index];
    if (roles_[index] == Role::narrow &&
        std::all_of(node.outputs.begin(), node.outputs.end(),
                    [&](const std::string& name) { return stored_.contains(name) && !rounded_.contains(name); })) {
      roles_[index] = Role::island;
    }
    for (std::string& name : data_read_by(node)) {
      if (demands_rounding(index, name)) rounded_.insert(std::move(name));
    }
  }
}

bool RoundingPlan::reads_rounded(size_t node, size_t input) const {
  const std::string& tensor = graph_.nodes[node].inputs[input];
  if (!is_rounded(tensor) || roles_[node] == Role::indexing || is_index_input(graph_.nodes[node], input)) return false;
  return roles_[node] == Role::narrow || role_of_producer(tensor) == Role::narrow;
}

}  // namespace pdiff
