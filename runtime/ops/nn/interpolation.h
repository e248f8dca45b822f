#pragma once

#include <cmath>
#include <cstdint>

namespace pdiff::nn {

enum class Interpolation { nearest, linear, cubic };

/// One element's part in an interpolated value.
struct Tap {
  int64_t index = 0;
  double weight = 0;
};

/// How far a linear or cubic filter reaches on each side.
constexpr int64_t radius_of(Interpolation mode) { return mode == Interpolation::cubic ? 2 : 1; }

/// A triangle, or Keys's cubic with slope `a` at distance 1.
inline double filter_weight(Interpolation mode, double distance, double a = -0.75) {
  const double x = std::abs(distance);
  if (x >= static_cast<double>(radius_of(mode))) return 0;
  if (mode != Interpolation::cubic) return 1 - x;
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
}

}  // namespace pdiff::nn
