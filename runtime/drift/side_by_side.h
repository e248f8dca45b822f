#pragma once

#include <functional>
#include <vector>

#include "runtime/drift/comparison.h"
#include "runtime/inputs/samples.h"
#include "runtime/precision/policy.h"

namespace pdiff {

/// A model under a policy.
struct Variant {
  const Model* model = nullptr;
  Policy policy;
};

/// Called often, with the share of the work that is done. It may throw to stop the work.
using Progress = std::function<void(double share)>;

struct Measurements {
  double reference_seconds = 0;
  std::vector<RunReport> runs;  // with their times, outputs and tensors
  std::vector<std::string> warnings;
};

/// Runs the reference and the variants together on each sample. A pair of tensors is compared as soon as both exist,
/// then freed.
Measurements run_side_by_side(const Model& reference, const std::vector<Variant>& variants, const Samples& samples,
                              TensorScope scope, const Progress& progress = {});

}  // namespace pdiff
