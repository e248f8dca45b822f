#pragma once

#include <vector>

#include "runtime/drift/device_report.h"

namespace pdiff {

/// Calibrates and runs the recipe again without its float32 layers, its smoothing, both, and quantized weights; and all
/// of these with attention masks clamped. `own` is the recipe's own run.
std::vector<RecipeVariation> vary_recipe(const Model& reference, const Variant& recipe, const RunReport& own,
                                         const Samples& samples, const CompareOptions& options);

/// Where a mask sets a scale in the recipe's own run, adds to that finding what the recipe gives with the mask clamped.
void add_mask_gain(const Model& reference, const Variant& recipe, RunReport& own, const Samples& samples,
                   const CompareOptions& options);

}  // namespace pdiff
