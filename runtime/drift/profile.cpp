#include "runtime/drift/profile.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/parallel.h"

namespace pdiff {
namespace {

constexpr int64_t kMostSlices = 1 << 16;

inline void add_element(SliceDrift& slice, float reference, float own) {
  ++slice.count;
  if (!std::isfinite(reference) || !std::isfinite(own)) {
    slice.lost += reference != own && !(std::isnan(reference) && std::isnan(own));
    return;
  }
  const double error = double(own) - reference;
  slice.nonzero += reference != 0;
  slice.reference_energy += double(reference) * reference;
  slice.error_energy += error * error;
  slice.low = std::min(slice.low, own);
  slice.high = std::max(slice.high, own);
}

/// Each slice is summed in the order of its elements, so its bits do not depend on how the tensor was cut up.
void add_along(AxisProfile& axis, int64_t offset, std::span<const float> reference, std::span<const float> own) {
  for (int64_t at = 0; at < std::ssize(own);) {
    const int64_t index = (offset + at) / axis.stride % axis.size;
    if (axis.stride == 1 && axis.width == 1) {
      const int64_t count = std::min(axis.size - index, std::ssize(own) - at);
      for (int64_t i = 0; i < count; ++i) add_element(axis.slices[index + i], reference[at + i], own[at + i]);
      at += count;
      continue;
    }
    const int64_t indices = std::min(axis.width - index % axis.width, axis.size - index);
    const int64_t end = std::min(std::ssize(own), at + indices * axis.stride - (offset + at) % axis.stride);
    SliceDrift slice = axis.slices[index / axis.width];
    for (; at < end; ++at) add_element(slice, reference[at], own[at]);
    axis.slices[index / axis.width] = slice;
  }
}

}  // namespace

void SliceDrift::merge(const SliceDrift& other) {
  count += other.count;
  nonzero += other.nonzero;
  lost += other.lost;
  reference_energy += other.reference_energy;
  error_energy += other.error_energy;
  low = std::min(low, other.low);
  high = std::max(high, other.high);
}

bool SliceDrift::is_ruined() const {
  return count >= kLeastSliceCount && 2 * nonzero >= count && 4 * error_energy >= reference_energy;
}

DriftProfile::DriftProfile(const Shape& shape, int64_t least_count) {
  const int64_t total = element_count(shape);
  if (total == 0) return;
  const auto add_axis = [&](int axis, int64_t size, int64_t stride) {
    if (size == 1 || total / size < least_count) return;
    const int64_t width = (size + kMostSlices - 1) / kMostSlices;
    axes_.push_back({axis, size, stride, width, std::vector<SliceDrift>((size + width - 1) / width)});
  };
  int64_t stride = total;
  for (int axis = 0; axis < std::ssize(shape); ++axis) add_axis(axis, shape[axis], stride /= shape[axis]);
  if (shape.size() > 2 && std::count_if(shape.begin(), shape.end() - 1, [](int64_t size) { return size > 1; }) > 1) {
    add_axis(AxisProfile::kRows, total / shape.back(), shape.back());
  }
}

void DriftProfile::add(int64_t offset, std::span<const float> reference, std::span<const float> own) {
  kernels::parallel_for(std::ssize(axes_), 1, [&](int64_t first, int64_t last) {
    for (int64_t axis = first; axis < last; ++axis) add_along(axes_[axis], offset, reference, own);
  });
}

void Magnitudes::add(std::span<const float> values) {
  for (const float value : values) {
    const uint32_t exponent = std::bit_cast<uint32_t>(value) >> 23 & 0xff;
    ++(value == 0 ? zeros : exponent == 0xff ? nonfinite : bins[exponent]);
  }
}

}  // namespace pdiff
