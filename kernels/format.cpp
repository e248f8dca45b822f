#include "kernels/format.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/format_bits.h"

namespace pdiff::kernels {

float FloatFormat::max() const { return std::bit_cast<float>(max_bits(*this)); }

float FloatFormat::min_normal() const { return std::bit_cast<float>(min_normal_bits(*this)); }

float FloatFormat::min_subnormal() const { return step_at(0); }

float FloatFormat::step_at(float value) const {
  const float within_range = std::max(min_normal(), std::min(max(), std::abs(value)));
  return std::ldexp(1.0F, std::ilogb(within_range) - mantissa_bits);
}

}  // namespace pdiff::kernels
