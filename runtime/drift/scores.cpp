#include "runtime/drift/scores.h"

#include "runtime/drift/diagnosis/run_graph.h"
#include "runtime/passes/masks.h"

namespace pdiff {
namespace {

/// An emulated graph also has roundings, and here the sign does not matter.
bool hands_on(const Node& node, size_t input) {
  return hands_on_mask(node, input) || (input == 0 && (diagnosis::is_rounding(node) || node.is("Neg")));
}

}  // namespace

std::unordered_set<std::string_view> find_score_terms(const Graph& graph) {
  std::unordered_set<std::string_view> terms;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool feeds = !terms.empty() && terms.contains(node->outputs.front());
    for (size_t input = 0; input < node->inputs.size(); ++input) {
      const bool is_term = takes_scores(*node, input) || (feeds && hands_on(*node, input));
      if (is_term && !node->inputs[input].empty()) terms.insert(node->inputs[input]);
    }
  }
  return terms;
}

kernels::DriftStatistics measure_unmasked(std::span<const float> reference, std::span<const float> own) {
  constexpr float kWeightless = -30;  // its exponential is below 1e-13
  Tensor a(DType::f32, {std::ssize(own)});
  Tensor b(DType::f32, {std::ssize(own)});
  const std::span<float> kept_reference = a.values<float>();
  const std::span<float> kept_own = b.values<float>();
  for (size_t i = 0; i < own.size(); ++i) {
    const bool masked = reference[i] <= kMaskLevel && own[i] <= kWeightless;
    kept_reference[i] = masked ? 0 : reference[i];
    kept_own[i] = masked ? 0 : own[i];
  }
  return kernels::measure_drift(std::span<const float>(kept_reference), kept_own);
}

}  // namespace pdiff
