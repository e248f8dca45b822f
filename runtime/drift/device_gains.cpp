#include "runtime/drift/device_gains.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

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

/// Saved ranges describe one smoothing of one graph.
bool calibrates_on_samples(const CompareOptions& options) {
  return std::ranges::none_of(options.policy.calibration, is_ranges_file);
}

/// Calibrates afresh if it can.
double worst_sqnr(const Model& reference, Variant variant, const Samples& samples, const CompareOptions& options) {
  PolicyOptions calibration = options.policy;
  calibration.save_ranges.clear();
  if (calibrates_on_samples(options)) variant.policy.ranges.reset();
  calibrate(variant.policy, *variant.model, calibration, reference, options.inputs, samples);
  return worst_sqnr(run_side_by_side(reference, {variant}, samples, TensorScope::outputs).runs.at(0));
}

std::optional<Model> with_clamped_masks(const Model& model) {
  PassReport report;
  Model clamped = optimize(model, {.passes = {"clamp-mask"}}, report);
  if (!std::ranges::contains(report.applied, "clamp-mask", &PassReport::Applied::pass)) return std::nullopt;
  return clamped;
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
  const bool has_samples = calibrates_on_samples(options);
  std::vector<RecipeVariation> variations{{islands, smooths, false, worst_sqnr(own)}};
  if (islands) variations.push_back({false, smooths});
  if (smooths && has_samples) variations.push_back({islands, false});
  if (smooths && has_samples && islands) variations.push_back({false, false});
  variations.push_back({variations.back().float_layers, variations.back().smoothing, true});

  const auto measure = [&](const Model& model, const RecipeVariation& variation) {
    return worst_sqnr(reference, {&model, varied(recipe.policy, model.graph, variation)}, samples, options);
  };
  for (size_t i = 1; i < variations.size(); ++i) variations[i].sqnr_db = measure(*recipe.model, variations[i]);
  if (!has_samples) return variations;

  const std::optional<Model> clamped = with_clamped_masks(*recipe.model);
  if (!clamped) return variations;
  for (RecipeVariation& variation : variations) variation.clamped_mask_sqnr_db = measure(*clamped, variation);
  return variations;
}

void add_mask_gain(const Model& reference, const Variant& recipe, RunReport& own, const Samples& samples,
                   const CompareOptions& options) {
  const auto finding = std::ranges::find_if(own.findings, [](const Finding& each) {
    return each.kind == FindingKind::range_outlier && each.cure.rewrite == Cure::Rewrite::clamp_mask;
  });
  if (finding == own.findings.end() || !recipe.policy.quantizes() || !calibrates_on_samples(options)) return;
  const std::optional<Model> clamped = with_clamped_masks(*recipe.model);
  if (!clamped) return;
  Variant variant{&*clamped, recipe.policy};
  const double sqnr_db = worst_sqnr(reference, variant, samples, options);
  if (!std::isfinite(sqnr_db)) return;
  finding->evidence +=
      fmt::format(". With the mask clamped, the worst output goes from {:.1f} to {:.1f} dB", worst_sqnr(own), sqnr_db);
  // Beside 16-bit activations, the weights make most of the error that is left.
  Formats& formats = variant.policy.defaults;
  if (formats.activation_format().bits() != 16 || formats.weight_format().bits() >= 16) return;
  const int bits = formats.weight_format().bits();
  formats.weights = weight_format_named("s16");
  finding->evidence += fmt::format(", and to {:.1f} dB if its {}-bit weights have 16 bits too (--weights s16)",
                                   worst_sqnr(reference, variant, samples, options), bits);
}

}  // namespace pdiff
