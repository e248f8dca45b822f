#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/drift/device_options.h"
#include "runtime/drift/side_by_side.h"

namespace pdiff {

struct CompareOptions {
  /// Without a precision it is bf16, unless there are two models and one is already narrow.
  PolicyOptions policy;
  InputOptions inputs;
  TensorScope tensors = TensorScope::layers;
  /// With neither bound, one that suits the narrowest format.
  Gate gate;
  /// Also measure each layer's own error, in the runs under a policy.
  bool per_layer = false;
  /// Also fill each run's details, for the HTML report.
  bool details = false;
  DeviceOptions device;
  Progress progress;
};

/// Loads the models of one job, and refuses them before any work if they cannot run.
std::vector<Model> load_runnable(const std::vector<std::string>& paths);

/// Holds variants of one or two models against the first as written.
Comparison compare(const Model& reference, const Model* candidate, const CompareOptions& options);

}  // namespace pdiff
