#include "kernels/statistics.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/dispatch.h"
#include "kernels/row_kernels.h"
#include "kernels/scalar_math.h"
#include "kernels/spans.h"

namespace pdiff::kernels {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// 64 terms to each of 16 float32 lanes keep a sum within 4e-6 of the truth, which is 0.00002 dB.
constexpr int64_t kBlock = 1024;
constexpr int64_t kChunk = 32 * kBlock;

/// A finite range, in which zero has no sign: which of two zeros is the extreme would depend on the ISA.
ValueSummary summary_of(double min, double max) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  if (min > max) return {};
  return {static_cast<float>(std::clamp(min, -kLargest, kLargest)) + 0.0F,
          static_cast<float>(std::clamp(max, -kLargest, kLargest)) + 0.0F};
}

struct Observer {
  double min = kInfinity;
  double max = -kInfinity;
  int64_t nans = 0;
  int64_t infinities = 0;

  /// Returns whether the value is finite.
  bool observe(double value) {
    if (!std::isfinite(value)) {
      ++(std::isnan(value) ? nans : infinities);
      return false;
    }
    min = std::min(min, value);
    max = std::max(max, value);
    return true;
  }

  ValueSummary summary() const {
    const ValueSummary range = summary_of(min, max);
    return {range.min, range.max, nans, infinities};
  }
};

template <class Value>
DriftStatistics measure_in_float64(const Value* reference, const Value* candidate, int64_t count) {
  DriftStatistics drift{.count = count};
  Observer references, candidates;
  for (int64_t i = 0; i < count; ++i) {
    const double r = reference[i], c = candidate[i];
    const bool reference_finite = references.observe(r), candidate_finite = candidates.observe(c);
    if (reference_finite && candidate_finite) {
      ++drift.finite_count;
      drift.reference_energy += r * r;
      drift.candidate_energy += c * c;
      drift.error_energy += (r - c) * (r - c);
      drift.dot_product += r * c;
      drift.max_abs_error = std::max(drift.max_abs_error, std::abs(r - c));
    } else if (r != c && !(std::isnan(r) && std::isnan(c))) {
      ++drift.nonfinite_mismatches;
    }
  }
  drift.reference = references.summary();
  drift.candidate = candidates.summary();
  return drift;
}

/// Whether a float32 sum of squares met no NaN and lost nothing that matters to overflow or underflow.
bool is_sound(float energy, bool all_zero) { return energy < 0x1p120F && (energy > 0x1p-100F || all_zero); }

DriftStatistics measure_block(const float* reference, const float* candidate, int64_t count) {
  constexpr int64_t kFew = 16;
  if (count <= kFew) return measure_in_float64(reference, candidate, count);
  const BlockDrift block = active_kernels<RowKernels>().measure_block(reference, candidate, count);
  if (!is_sound(block.reference_energy, block.reference_min == 0 && block.reference_max == 0) ||
      !is_sound(block.candidate_energy, block.candidate_min == 0 && block.candidate_max == 0) ||
      !is_sound(block.error_energy, block.max_abs_error == 0)) {
    return measure_in_float64(reference, candidate, count);
  }
  return {.count = count,
          .finite_count = count,
          .reference_energy = block.reference_energy,
          .candidate_energy = block.candidate_energy,
          .error_energy = block.error_energy,
          .max_abs_error = block.max_abs_error,
          .reference = summary_of(block.reference_min, block.reference_max),
          .candidate = summary_of(block.candidate_min, block.candidate_max),
          .dot_product = block.dot_product};
}

DriftStatistics measure_block(const double* reference, const double* candidate, int64_t count) {
  return measure_in_float64(reference, candidate, count);
}

/// Blocks add up to chunks and chunks to the whole, each in order, whichever thread measured them.
template <class Value>
DriftStatistics measure(std::span<const Value> reference, std::span<const Value> candidate) {
  const int64_t count = common_length(reference.size(), candidate.size());
  const auto measure_chunk = [&](int64_t chunk) {
    DriftStatistics drift;
    for (int64_t i = chunk * kChunk; i < std::min(count, (chunk + 1) * kChunk); i += kBlock) {
      drift.merge(measure_block(reference.data() + i, candidate.data() + i, std::min(kBlock, count - i)));
    }
    return drift;
  };
  if (count <= kChunk) return measure_chunk(0);
  std::vector<DriftStatistics> chunks((count + kChunk - 1) / kChunk);
  parallel_for(std::ssize(chunks), 1, [&](int64_t begin, int64_t end) {
    for (int64_t chunk = begin; chunk < end; ++chunk) chunks[chunk] = measure_chunk(chunk);
  });
  DriftStatistics drift;
  for (const DriftStatistics& chunk : chunks) drift.merge(chunk);
  return drift;
}

/// The squares of float64 values can overflow or vanish.
double bounded(double energy) {
  return std::clamp(energy, std::numeric_limits<double>::denorm_min(), std::numeric_limits<double>::max());
}

bool is_exact(const DriftStatistics& drift) { return drift.error_energy == 0 && drift.max_abs_error == 0; }

}  // namespace

void ValueSummary::merge(const ValueSummary& other) {
  min = std::min(min, other.min);
  max = std::max(max, other.max);
  nans += other.nans;
  infinities += other.infinities;
}

void DriftStatistics::merge(const DriftStatistics& other) {
  count += other.count;
  finite_count += other.finite_count;
  nonfinite_mismatches += other.nonfinite_mismatches;
  reference_energy += other.reference_energy;
  candidate_energy += other.candidate_energy;
  error_energy += other.error_energy;
  dot_product += other.dot_product;
  max_abs_error = std::max(max_abs_error, other.max_abs_error);
  reference.merge(other.reference);
  candidate.merge(other.candidate);
}

double DriftStatistics::sqnr_db() const {
  if (nonfinite_mismatches > 0) return -kInfinity;
  if (is_exact(*this)) return kInfinity;
  if (reference_energy == 0) return -kInfinity;
  return 10 * (scalar::log10(bounded(reference_energy)) - scalar::log10(bounded(error_energy)));
}

double DriftStatistics::cosine() const {
  if (nonfinite_mismatches > 0) return 0;
  if (is_exact(*this)) return 1;
  if (reference_energy == 0 || candidate_energy == 0) return 0;
  const double r = std::sqrt(bounded(reference_energy)), c = std::sqrt(bounded(candidate_energy));
  // The law of cosines keeps every digit of a result near 1, but cancels when one side dwarfs the other.
  const double cosine =
      r < 2 * c && c < 2 * r ? 1 - (error_energy - (r - c) * (r - c)) / r / c / 2 : dot_product / r / c;
  return std::isnan(cosine) ? 0 : std::clamp(cosine, -1.0, 1.0);
}

double DriftStatistics::mse() const { return finite_count == 0 ? 0 : error_energy / static_cast<double>(finite_count); }

DriftStatistics measure_drift(std::span<const float> reference, std::span<const float> candidate) {
  return measure(reference, candidate);
}

DriftStatistics measure_drift(std::span<const double> reference, std::span<const double> candidate) {
  return measure(reference, candidate);
}

}  // namespace pdiff::kernels
