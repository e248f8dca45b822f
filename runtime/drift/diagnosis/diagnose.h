#pragma once

#include <vector>

#include "runtime/drift/side_by_side.h"

namespace pdiff {

struct DiagnosisOptions {
  TensorScope tensors = TensorScope::layers;
  /// A run that misses it, or `usual_min_sqnr_db`, is examined more closely, at the cost of a pass on one sample.
  Gate gate;
  double usual_min_sqnr_db = 0;
  /// Also fill RunReport::details, which costs a pass on one sample.
  bool details = false;
  Progress progress;
};

/// As `run_side_by_side`, with each run's findings, its notes, and where its drift starts.
Measurements run_and_diagnose(const Model& reference, std::vector<Variant> variants, const Samples& samples,
                              const DiagnosisOptions& options);

}  // namespace pdiff
