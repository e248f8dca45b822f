#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/drift/comparison.h"
#include "runtime/drift/pairing.h"
#include "runtime/exec/executor.h"
#include "runtime/inputs/samples.h"
#include "runtime/precision/emulation.h"

namespace pdiff {

/// An output of one sample, in the reference and in a run.
struct OutputPair : Drift {
  std::string name;  // the run's own
  Tensor reference;
  Tensor own;
};

/// A model under a policy.
struct Variant {
  const Model* model = nullptr;
  Policy policy;
  /// Both follow from the above, and `prepare` fills those that are absent.
  std::shared_ptr<const Model> emulated;
  std::shared_ptr<const Partners> partners;
  /// Filled with `emulated`.
  TensorFormats formats;
  std::vector<std::string> warnings;
  /// It says how each output is measured.
  Gate gate;
  std::function<void(int64_t sample, const Executor& run, const std::vector<OutputPair>& outputs)> after_sample;
};

/// Partners are left out where only outputs are compared.
void prepare(const Model& reference, std::vector<Variant>& variants, TensorScope scope);

/// Called often, with the share of the work that is done. It may throw to stop the work.
using Progress = std::function<void(double share)>;

struct Measurements {
  double reference_seconds = 0;
  std::vector<RunReport> runs;  // with their times, outputs and tensors
  std::vector<std::string> warnings;
};

/// Runs the reference and the variants together on each sample. A pair of tensors is compared as soon as both exist,
/// then freed.
Measurements run_side_by_side(const Model& reference, std::vector<Variant> variants, const Samples& samples,
                              TensorScope scope, const Progress& progress = {});

}  // namespace pdiff
