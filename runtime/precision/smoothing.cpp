#include "runtime/precision/smoothing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/scalar_math.h"
#include "runtime/graph/error.h"
#include "runtime/precision/graph_builder.h"
#include "runtime/precision/scaling.h"
#include "runtime/precision/stored_tensors.h"

namespace pdiff {
namespace {

struct Layer {
  size_t node = 0;
  Weight weight;
  int64_t summed_axis = 0;
};

using LayersByInput = std::map<std::string, std::vector<Layer>>;

LayersByInput find_layers(const Graph& graph) {
  const StoredTensors stored(graph);
  LayersByInput layers;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (!is_any(node, {"MatMul", "Gemm"}) || stored.weight_input(node) != 1U || operand_axes(node, 0).summed != -1 ||
        stored.contains(node.inputs[0])) {
      continue;
    }
    Weight weight = stored.value(node.inputs[1]);
    if (weight.type().dtype != DType::f32 || weight.type().shape.size() != 2) continue;
    layers[node.inputs[0]].push_back({index, std::move(weight), operand_axes(node, 1).summed + 2});
  }
  return layers;
}

int64_t channels_of(const Layer& layer) { return layer.weight.type().shape[layer.summed_axis]; }

/// Keeps the inputs whose largest channel lies furthest above their mean one.
void keep_most_uneven(LayersByInput& layers, const Ranges& ranges, double share) {
  std::vector<std::pair<double, std::string>> order;
  for (const auto& [input, readers] : layers) {
    const auto range = ranges.tensors.find(input);
    require(range != ranges.tensors.end() && std::ssize(range->second.channel_maxima) == channels_of(readers[0]),
            "the calibration ranges have no channel maxima for '{}': calibrate this model with smoothing", input);
    const std::vector<float>& maxima = range->second.channel_maxima;
    const double sum = std::accumulate(maxima.begin(), maxima.end(), 0.0);
    order.emplace_back(sum > 0 ? sum / (std::ranges::max(maxima) * double(maxima.size())) : 1, input);
  }
  std::ranges::sort(order);
  for (auto i = static_cast<size_t>(std::ceil(share * double(order.size()))); i < order.size(); ++i)
    layers.erase(order[i].second);
}

std::vector<float> factors_for(const std::vector<Layer>& layers, const std::vector<float>& input_maxima,
                               double strength) {
  constexpr double kMostFactor = 1e5;
  std::vector<float> factors(input_maxima.size());
  for (const Layer& layer : layers) {
    require(channels_of(layer) == std::ssize(factors), "weights of shape {} do not fit {} channels",
            Listed{layer.weight.type().shape}, factors.size());
    const std::vector<Interval> rows = channel_intervals(layer.weight.read_once(), layer.summed_axis);
    for (size_t c = 0; c < factors.size(); ++c) factors[c] = std::max({factors[c], -rows[c].low, rows[c].high});
  }
  for (size_t c = 0; c < factors.size(); ++c) {
    using kernels::scalar::pow;
    const bool is_dead = factors[c] == 0 || input_maxima[c] == 0;
    const double factor = is_dead ? 1 : pow(input_maxima[c], strength) / pow(factors[c], 1 - strength);
    factors[c] = static_cast<float>(std::clamp(factor, 1 / kMostFactor, kMostFactor));
  }
  return factors;
}

}  // namespace

std::map<std::string, int64_t> smoothable_tensors(const Graph& graph) {
  std::map<std::string, int64_t> tensors;
  for (const auto& [input, layers] : find_layers(graph)) tensors[input] = channels_of(layers[0]);
  return tensors;
}

Model smooth(const Model& model, Policy& policy) {
  constexpr int kMulOpset = 13;
  const Smoothing smoothing = std::exchange(policy.smoothing, std::nullopt).value_or(Smoothing{.share = 0});
  require(policy.ranges != nullptr, "smoothing needs calibration ranges");
  LayersByInput layers = find_layers(model.graph);
  keep_most_uneven(layers, *policy.ranges, smoothing.share);

  GraphBuilder builder(model.graph);
  builder.graph.initializers = model.graph.initializers;
  // Ranges are found by name, and must not serve another strength.
  const std::string suffix = fmt::format("~smoothed{}", smoothing.strength);
  const auto scaled = [&](const std::string& tensor, Shape shape, const std::vector<float>& factors) {
    const std::string output = builder.new_name(tensor + suffix);
    const Weight constant(Tensor::of_floats(std::move(shape), factors));
    return builder.node("Mul", kMulOpset, {tensor, builder.constant(output + "~factors", constant)}, output);
  };
  Rule islands{.formats = {.activations = NumberFormat{}}, .may_match_nothing = true};
  std::map<std::string, std::pair<std::string, std::vector<float>>> done;
  for (size_t index = 0; index < model.graph.nodes.size(); ++index) {
    Node node = model.graph.nodes[index];
    const auto group = node.inputs.empty() ? layers.end() : layers.find(node.inputs[0]);
    if (group != layers.end() && std::ranges::binary_search(group->second, index, {}, &Layer::node)) {
      auto& [input, factors] = done[group->first];
      if (input.empty()) {
        factors =
            factors_for(group->second, policy.ranges->tensors.at(group->first).channel_maxima, smoothing.strength);
        std::vector<float> inverses = factors;
        for (float& factor : inverses) factor = 1 / factor;
        input = scaled(group->first, {std::ssize(inverses)}, inverses);
        islands.selector.names.push_back(input);
      }
      const bool by_rows = operand_axes(node, 1).summed == -2;
      node.inputs[0] = input;
      node.inputs[1] =
          scaled(node.inputs[1], by_rows ? Shape{std::ssize(factors), 1} : Shape{std::ssize(factors)}, factors);
      builder.graph.nodes.back().set(kStoredAttribute, int64_t{1});
    }
    builder.graph.nodes.push_back(std::move(node));
  }
  policy.rules.push_back(std::move(islands));
  return {model.path, std::move(builder.graph), model.opsets, model.origin};
}

}  // namespace pdiff
