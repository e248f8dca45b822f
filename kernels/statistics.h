#pragma once

#include <cstdint>
#include <limits>
#include <span>

namespace pdiff::kernels {

/// One tensor's finite range, and its values that have none.
struct ValueSummary {
  float min = std::numeric_limits<float>::infinity();
  float max = -std::numeric_limits<float>::infinity();
  int64_t nans = 0;
  int64_t infinities = 0;

  void merge(const ValueSummary& other);
};

/// How far a candidate lies from a reference. The sums cover the positions where both are finite.
struct DriftStatistics {
  int64_t count = 0;
  int64_t finite_count = 0;
  /// Positions where either is NaN or infinite and the other is not the same.
  int64_t nonfinite_mismatches = 0;
  double reference_energy = 0;
  double candidate_energy = 0;
  double error_energy = 0;
  double max_abs_error = 0;
  ValueSummary reference;
  ValueSummary candidate;
  double dot_product = 0;

  void merge(const DriftStatistics& other);

  /// +inf for an exact match; -inf with a non-finite mismatch, or with an error on a reference of zeros.
  double sqnr_db() const;
  /// 1 for an exact match; otherwise 0 where either side is all zeros, or with a non-finite mismatch.
  double cosine() const;
  double mse() const;
};

/// One threaded pass over two spans of one length. Right over all of float32's range.
DriftStatistics measure_drift(std::span<const float> reference, std::span<const float> candidate);

/// For float64 and integer tensors.
DriftStatistics measure_drift(std::span<const double> reference, std::span<const double> candidate);

}  // namespace pdiff::kernels
