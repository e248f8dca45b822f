#pragma once

#include <vector>

#include "runtime/drift/side_by_side.h"

namespace pdiff {

/// Runs each variant that has a policy again, with every node fed unrounded inputs in place of the drifted ones, and
/// fills `TensorDrift::own` in its run. The own error includes the rounding of those inputs.
void add_own_errors(const Model& reference, const std::vector<Variant>& variants, const Samples& samples,
                    TensorScope scope, std::vector<RunReport>& runs, const Progress& progress = {});

}  // namespace pdiff
