#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/graph/tensor.h"
#include "runtime/precision/policy.h"

namespace pdiff {

struct Interval {
  float low = 0;
  float high = 0;
};

/// value = scale * (code - zero_point)
struct Scaling {
  float scale = 1;
  int32_t zero_point = 0;
};

kernels::ValueSummary summarize(std::span<const float> values);

/// The finite values at each index of an axis of a float32 tensor, or of all of it, widened to hold zero.
std::vector<Interval> channel_intervals(const Tensor& values, std::optional<int64_t> axis);

/// How many steps a symmetric format has from zero to the end of its range, or an asymmetric one from end to end.
double steps_of(const NumberFormat& format, const Scheme& scheme);

/// The zero point of a symmetric format.
int32_t middle_code(const NumberFormat& format);

/// For an interval that holds zero. Every code then stands for a finite value.
Scaling choose_scaling(Interval interval, const NumberFormat& format, const Scheme& scheme);

/// What the format should cover of a calibrated tensor, zero included.
Interval choose_interval(const TensorRange& range, const NumberFormat& format, const Policy& policy);

}  // namespace pdiff
