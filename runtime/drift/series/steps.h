#pragma once

#include "runtime/drift/compare.h"
#include "runtime/drift/series/feedback.h"

namespace pdiff {

/// Runs a loop in which each run feeds back its own outputs, so that its errors compound. Each sample starts a loop of
/// its own. The result has every step in its `series`, and the outputs of the worst. Its layers and findings are of
/// that step alone, on the reference's inputs.
Comparison compare_steps(const Model& reference, const Model* candidate, const CompareOptions& options,
                         const StepOptions& loop);

}  // namespace pdiff
