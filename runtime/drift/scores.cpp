#include "runtime/drift/scores.h"

#include "runtime/drift/diagnosis/run_graph.h"

namespace pdiff {
namespace {

/// The inputs whose values a node may hand on to a softmax.
std::span<const std::string> handed_on(const Node& node) {
  const std::span<const std::string> inputs = node.inputs;
  if (inputs.empty()) return inputs;
  if (is_one_of(node, {"Add", "Sub", "Mul", "Sum", "Min", "Max", "Concat", "ScatterND", "Pad", "Clip"})) return inputs;
  if (node.op == "Where") return inputs.subspan(1);
  const bool first =
      diagnosis::is_rounding(node) || diagnosis::is_rearranging(node) || is_one_of(node, {"Div", "Neg", "Trilu"});
  return inputs.first(first ? 1 : 0);
}

/// The operand that a softmax, or the one inside a fused attention, turns into weights.
std::string_view scores_read_by(const Node& node) {
  if (is_one_of(node, {"Softmax", "LogSoftmax"})) return input_at(node, 0);
  if (node.is("Attention")) return input_at(node, 3);
  if (node.op == "GroupQueryAttention") return input_at(node, 10);
  return is_one_of(node, {"Attention", "MultiHeadAttention"}) ? input_at(node, 5) : std::string_view();
}

}  // namespace

std::unordered_set<std::string_view> find_score_terms(const Graph& graph) {
  std::unordered_set<std::string_view> terms;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (const std::string_view scores = scores_read_by(*node); !scores.empty()) terms.insert(scores);
    if (terms.empty() || !terms.contains(node->outputs.front())) continue;
    for (const std::string& input : handed_on(*node)) {
      if (!input.empty()) terms.insert(input);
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
