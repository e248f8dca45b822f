#include "runtime/drift/device_gains.h"

#include <algorithm>
#include <limits>

#include "runtime/drift/calibration.h"
#include "runtime/graph/node_kind.h"
#include "runtime/passes/optimize.h"

namespace pdiff {
namespace {

bool makes_island(const Rule& rule) { return rule.formats.activations && rule.formats.activations->is_exact(); }

double worst_sqnr(const RunReport& run) {
  double worst = std::numeric_limits<double>::infinity();
  for (const TensorDrift& output : run.outputs) worst = std::min(worst, output.statistics.sqnr_db());
  return worst;
}

Policy varied(Policy policy, const Graph& graph, const RecipeVariation& variation) {
  if (!variation.float_layers) {
    policy.keep_fp32.clear();
    std::erase_if(policy.rules, makes_island);
    for (const Node& node : graph.nodes) {  // scales cannot go there
      if (has_subgraphs(node)) policy.keep_fp32.push_back(node.label());
    }
  }
  if (!variation.smoothing) policy.smoothing.reset();
  if (variation.float_weights) policy.defaults.weights = NumberFormat{};
  return policy;
}

}  // namespace

std::vector<RecipeVariation> vary_recipe(const Model& reference, const Variant& recipe, const RunReport& own,
                                         const Samples& samples, const CompareOptions& options) {
  const bool islands = !recipe.policy.keep_fp32.empty() || std::ranges::any_of(recipe.policy.rules, makes_island);
  const bool smooths = recipe.policy.smoothing.has_value();
  // Saved ranges describe one smoothing of one graph.
  const bool has_samples = std::ranges::none_of(options.policy.calibration, is_ranges_file);
  std::vector<RecipeVariation> variations{{islands, smooths, false, worst_sqnr(own)}};
  if (islands) variations.push_back({false, smooths});
  if (smooths && has_samples) variations.push_back({islands, false});
  if (smooths && has_samples && islands) variations.push_back({false, false});
  variations.push_back({variations.back().float_layers, variations.back().smoothing, true});

  PolicyOptions calibration = options.policy;
  calibration.save_ranges.clear();
  const auto measure = [&](const Model& model, const RecipeVariation& variation) {
    Variant variant{&model, varied(recipe.policy, model.graph, variation)};
    if (has_samples) variant.policy.ranges.reset();
    calibrate(variant.policy, model, calibration, reference, options.inputs, samples);
    return worst_sqnr(run_side_by_side(reference, {variant}, samples, TensorScope::outputs).runs.at(0));
  };
  for (size_t i = 1; i < variations.size(); ++i) variations[i].sqnr_db = measure(*recipe.model, variations[i]);
  if (!has_samples) return variations;

  PassReport report;
  const Model clamped = optimize(*recipe.model, {.passes = {"clamp-mask"}}, report);
  if (std::ranges::count(report.applied, "clamp-mask", &PassReport::Applied::pass) == 0) return variations;
  for (RecipeVariation& variation : variations) variation.clamped_mask_sqnr_db = measure(clamped, variation);
  return variations;
}

}  // namespace pdiff
