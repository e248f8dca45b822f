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
  /// Without a bound, one that suits the narrowest format.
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

/// What a comparison decides before it sees any input.
struct Lineup {
  std::vector<const Model*> models;  // the reference first
  std::vector<Variant> variants;     // the candidate last
  double usual_db = 0;               // the gate that suits the narrowest format
  Comparison heading;                // with the gate, and the assumptions and warnings so far
  Policy policy;
  TensorScope scope = TensorScope::layers;
  bool per_layer = false;
};

// The parts of `compare`, for callers that make their own samples.
Lineup line_up(const Model& reference, const Model* candidate, const CompareOptions& options);
void calibrate(Lineup& lineup, const Samples& samples, const CompareOptions& options);
Comparison judge(const Lineup& lineup, const Samples& samples, const CompareOptions& options);

/// The options for the part of a job that lies between two shares of its progress.
CompareOptions part_of(CompareOptions options, double from, double to);

/// Adds the assumptions or warnings that are not there yet.
void append(std::vector<std::string>& lines, const std::vector<std::string>& more);

}  // namespace pdiff
