#include "runtime/drift/diagnosis/masks.h"

#include <algorithm>

#include "runtime/drift/diagnosis/run_graph.h"
#include "runtime/graph/convert.h"

namespace pdiff::diagnosis {
namespace {

/// The inputs whose values a node may hand on to a softmax.
std::span<const std::string> handed_on(const Node& node) {
  const std::span<const std::string> inputs = node.inputs;
  if (inputs.empty()) return inputs;
  if (is_one_of(node, {"Add", "Sub", "Mul", "Sum", "Min", "Max", "Concat", "ScatterND", "Pad", "Clip"})) return inputs;
  if (node.op == "Where") return inputs.subspan(1);
  const bool first = is_rounding(node) || is_rearranging(node) || is_one_of(node, {"Div", "Neg", "Trilu"});
  return inputs.first(first ? 1 : 0);
}

/// The operands that a softmax, or the one inside a fused attention, turns into weights.
std::vector<std::string_view> scores_read_by(const Node& node) {
  if (is_one_of(node, {"Softmax", "LogSoftmax"})) return {input_at(node, 0)};
  if (node.is("Attention")) return {input_at(node, 3)};
  if (node.op == "GroupQueryAttention") return {input_at(node, 10)};
  if (is_one_of(node, {"Attention", "MultiHeadAttention"})) return {input_at(node, 5)};
  return {};
}

/// A single huge number counts too, as in (mask - 1) * 1e9.
std::optional<double> mask_value(const std::vector<double>& values) {
  if (values.empty()) return std::nullopt;
  const double low = *std::min_element(values.begin(), values.end());
  return low <= kMaskLevel || (values.size() == 1 && low >= 1e9) ? std::optional(low) : std::nullopt;
}

std::optional<double> mask_value(const Weight& weight) {
  if (!is_float(weight.type().dtype)) return std::nullopt;
  if (element_count(weight.type().shape) == 1) return mask_value(to_doubles(weight.tensor()));
  const Tensor values = convert(weight.read_once(), DType::f32);
  float low = 0;
  for (const float value : values.values<float>()) low = std::min(low, value);
  return mask_value({low});
}

std::optional<double> mask_value(const Node& node) {
  if (!node.is("Constant") && !node.is("ConstantOfShape")) return std::nullopt;
  if (const auto* weight = node.find<Weight>("value")) return mask_value(*weight);
  return mask_value({node.get_float("value_float", 0)});
}

}  // namespace

bool is_softmax(const Node& node) { return !scores_read_by(node).empty(); }

Masks::Masks(const Graph& graph) {
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const std::string_view scores : scores_read_by(*node)) feeding_.insert(scores);
    if (!feeds_softmax(node->outputs.front())) continue;
    for (const std::string& input : handed_on(*node)) feeding_.insert(input);
  }
  feeding_.erase("");
  for (const auto& [name, weight] : graph.initializers) {
    if (!feeds_softmax(name)) continue;
    if (const auto value = mask_value(weight)) constants_[name] = {name, *value};
  }
  for (const Node& node : graph.nodes) {
    const std::string& output = node.outputs.front();
    if (!feeds_softmax(output)) continue;
    if (const auto value = mask_value(node)) constants_[output] = {output, *value};
    for (const std::string& input : handed_on(node)) {
      if (const Constant* constant = constant_in(input)) constants_.emplace(output, *constant);
    }
  }
}

const Masks::Constant* Masks::constant_in(std::string_view tensor) const {
  const auto found = constants_.find(tensor);
  return found != constants_.end() ? &found->second : nullptr;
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

}  // namespace pdiff::diagnosis
