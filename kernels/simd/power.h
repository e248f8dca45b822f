#pragma once

#include "kernels/simd/math.h"

namespace pdiff::kernels::PDIFF_ISA::math {

/// |x|^y for a nonzero y, as 2^(y log2 |x|). Float64 keeps 40 bits of it, so a result that float32 holds is exact.
PDIFF_INLINE Floats power_of_magnitude(Floats x, Floats y) {
  const Binade binade(magnitude(x));
  double mantissas[kLanes], exponents[kLanes], powers[kLanes];
  binade.mantissa.store_unaligned(mantissas);
  binade.exponent.store_unaligned(exponents);
  y.store_unaligned(powers);
  PDIFF_UNROLL
  for (int i = 0; i < kLanes; i += Doubles::size) {
    const Doubles m = Doubles::load_unaligned(mantissas + i), one(1.0), limit(200.0), rounder(0x1.8p52);
    const Doubles s = (m - one) / (m + one), square = s * s;
    Doubles atanh_ratio(0.0);
    PDIFF_UNROLL
    for (int odd = 17; odd > 0; odd -= 2) atanh_ratio = atanh_ratio * square + Doubles(2 * std::numbers::log2e / odd);
    Doubles t = Doubles::load_unaligned(powers + i) * (Doubles::load_unaligned(exponents + i) + s * atanh_ratio);
    t = select(t > limit, limit, select(t < Doubles(-200.0), Doubles(-200.0), t));
    const Doubles n = (t + rounder) - rounder, r = (t - n) * Doubles(std::numbers::ln2);
    double coefficient = 1.0 / 3628800;  // 1 / 10!
    Doubles exp_r(coefficient);
    PDIFF_UNROLL
    for (int term = 10; term > 0; --term) exp_r = exp_r * r + Doubles(coefficient *= term);
    exp_r.store_unaligned(mantissas + i);
    n.store_unaligned(exponents + i);
  }
  return scale_by_power(Floats::load_unaligned(mantissas), Floats::load_unaligned(exponents));
}

/// C's pow. The exponents that models use are plain arithmetic, whatever the other lanes hold.
[[gnu::noinline]] inline Floats pow(Floats x, Floats y) {
  const Floats one(1.0F), size = magnitude(x);
  const Mask square = y == Floats(2.0F), cube = y == Floats(3.0F), root = y == Floats(0.5F);
  const Floats square_root = select(size == Floats(kInfinity), size, sqrt(x + Floats(0.0F)));
  const Floats plain = select(square, x * x, select(cube, x * x * x, square_root));
  if (all(square | cube | root)) return plain;

  const Mask whole = round_even(y) == y;
  const Floats half = y * Floats(0.5F);
  Floats result = select(size == one, select(is_number(y), one, y), power_of_magnitude(x, y));
  result = select(whole & ~(round_even(half) == half), result | sign_bit(x), result);
  result = select(~whole & (x < Floats(0.0F)) & (size < Floats(kInfinity)), Floats(kNan), result);
  return select(square | cube | root, plain, select((y == Floats(0.0F)) | (x == one), one, result));
}

}  // namespace pdiff::kernels::PDIFF_ISA::math
