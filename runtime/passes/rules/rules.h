#pragma once

#include <vector>

#include "runtime/passes/core/rule.h"

namespace pdiff::passes {

/// Dead nodes, constants, and what is computed twice.
std::vector<Rule> folding_rules();
/// Nodes without effect, and chains of Casts, Transposes, reshapes and Slices.
std::vector<Rule> layout_rules();
/// Scales, shifts and BatchNormalization behind a product with weights, and initial states that are zero.
std::vector<Rule> weight_rules();
/// They emit no operator that is newer than `newest_opset`.
std::vector<Rule> fusion_rules(int newest_opset);
/// `value` is negative.
std::vector<Rule> mask_rules(double value);

}  // namespace pdiff::passes
