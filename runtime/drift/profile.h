#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "runtime/graph/tensor.h"

namespace pdiff {

/// The elements of a tensor that share an index along one axis. Sums and ranges cover those finite on both sides.
struct SliceDrift {
  int64_t count = 0;
  int64_t nonzero = 0;  // in the reference
  int64_t lost = 0;     // NaN or infinite on one side only
  double reference_energy = 0;
  double error_energy = 0;
  float low = std::numeric_limits<float>::infinity();  // of the run's own values
  float high = -std::numeric_limits<float>::infinity();

  void merge(const SliceDrift& other);
  /// Whether the error is half as large as the values, in a slice too full and too long for that to be chance.
  bool is_ruined() const;
};

struct AxisProfile {
  static constexpr int kRows = -1;

  int axis = 0;        // or kRows, for all axes but the last taken as one
  int64_t size = 0;    // of the axis
  int64_t stride = 0;  // in elements
  int64_t width = 1;   // indices in each slice; more than 1 only on a very long axis
  std::vector<SliceDrift> slices;
};

/// Drift along each axis that is longer than 1.
class DriftProfile {
 public:
  DriftProfile() = default;
  /// Axes whose slices would have fewer than `least_count` elements are left out.
  explicit DriftProfile(const Shape& shape, int64_t least_count = 1);

  void add(int64_t offset, std::span<const float> reference, std::span<const float> own);
  const std::vector<AxisProfile>& axes() const { return axes_; }

 private:
  std::vector<AxisProfile> axes_;
};

/// The fewest elements by which a slice is judged.
inline constexpr int64_t kLeastSliceCount = 8;

/// Magnitudes by their binary exponent.
struct Magnitudes {
  static constexpr int kLeastExponent = -127;  // bin 0, which also holds float32's subnormals

  std::array<int64_t, 255> bins{};
  int64_t zeros = 0;
  int64_t nonfinite = 0;

  void add(std::span<const float> values);
};

/// One tensor of a run in one sample, in the detail that the HTML report draws.
struct TensorDetail {
  std::string name;
  std::string node;
  std::string op;
  std::string scope;
  std::string sample;
  Shape shape;
  double sqnr_db = 0;
  DriftProfile profile;
  Magnitudes reference;
  Magnitudes own;
  /// The format that holds it, if narrow, and the magnitudes that the format resolves.
  std::string format;
  double smallest = 0;
  double largest = 0;
};

}  // namespace pdiff
