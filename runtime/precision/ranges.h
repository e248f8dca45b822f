#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "kernels/statistics.h"

namespace pdiff {

/// Counts finite values by the upper 16 bits of their float32 form. The bins are fixed, so merging is exact, and each
/// is at most 1/128 of its values wide.
class Histogram {
 public:
  struct Bin {
    uint16_t key = 0;
    uint64_t count = 0;

    /// Its ends, in the order of the real line.
    double low() const;
    double high() const;
  };

  void add(std::span<const float> values);
  void add(Bin bin);
  void merge(const Histogram& other);
  bool empty() const { return binades_.empty(); }
  /// Those in use, in the order of the real line.
  std::vector<Bin> bins() const;

 private:
  static constexpr int kBinadeBits = 7;
  std::map<uint16_t, std::array<uint64_t, 1 << kBinadeBits>> binades_;
};

/// What calibration saw of one tensor.
struct TensorRange {
  kernels::ValueSummary values;
  Histogram histogram;                // empty where MinMax was enough
  std::vector<float> channel_maxima;  // of magnitudes, for an input of a smoothed layer

  void merge(const TensorRange& other);
};

/// What calibration saw of a model. It depends on neither the order of the samples nor how they were split.
struct Ranges {
  int64_t samples = 0;
  bool generated = false;
  bool has_histograms = false;
  std::map<std::string, TensorRange, std::less<>> tensors;

  void merge(const Ranges& other);
};

enum class CalibrationMethod { minmax, percentile, mse, kl };

struct Calibration {
  CalibrationMethod method = CalibrationMethod::minmax;
  /// The share of the values that the range holds.
  double percentile = 99.999;

  bool operator==(const Calibration&) const = default;
};

/// Throws unless it lies above 50 and at most at 100.
Calibration percentile_calibration(double percentile);

/// In any case of letters. Throws for an unknown name.
CalibrationMethod calibration_method_named(const std::string& name);
std::string name_of(CalibrationMethod method);

}  // namespace pdiff
