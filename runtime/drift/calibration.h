#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/inputs/samples.h"
#include "runtime/precision/policy.h"

namespace pdiff {

/// Runs the samples and keeps the range of every float tensor, in memory that does not grow with their number. The
/// policy decides on histograms, smoothing and quantized weights. `progress` gets the share that is done.
Ranges measure_ranges(const Model& model, const Policy& policy, const Samples& samples,
                      const std::function<void(double share)>& progress = {});

/// Gives the policy its ranges, if it needs some and has none: from `options.calibration`, or else from `judged`, the
/// samples that `inputs` gave for `reference`. Returns what the report should say about that;
/// `runs_judged` is whether the caller goes on to run those samples.
std::vector<std::string> calibrate(Policy& policy, const Model& model, const PolicyOptions& options,
                                   const Model& reference, const InputOptions& inputs, const Samples& judged,
                                   const std::function<void(double share)>& progress = {}, bool runs_judged = true);

}  // namespace pdiff
