#pragma once

#include "kernels/simd/simd.h"

namespace pdiff::kernels::PDIFF_ISA {

/// Four vectors that take each step together. A long chain of dependent steps on one vector at a time fills the CPU's
/// scheduler with waiting instructions.
struct Bundle {
  static constexpr int kVectors = 4;
  static constexpr int kWidth = kVectors * kLanes;

  Floats vectors[kVectors];

  PDIFF_INLINE Bundle(Floats a, Floats b, Floats c, Floats d) : vectors{a, b, c, d} {}
  PDIFF_INLINE explicit Bundle(float x) : Bundle(Floats(x), Floats(x), Floats(x), Floats(x)) {}

  PDIFF_INLINE static Bundle load(const float* from) {
    const auto vector = [&](int i) { return Floats::load_unaligned(from + i * kLanes); };
    return {vector(0), vector(1), vector(2), vector(3)};
  }
};

/// Applies a function of vectors to vectors, or to each vector of bundles.
template <class Function, class... Rest>
PDIFF_INLINE Floats each(Function function, Floats first, Rest... rest) {
  return function(first, rest...);
}
template <class Function, class... Rest>
PDIFF_INLINE Bundle each(Function function, const Bundle& first, const Rest&... rest) {
  return {function(first.vectors[0], rest.vectors[0]...), function(first.vectors[1], rest.vectors[1]...),
          function(first.vectors[2], rest.vectors[2]...), function(first.vectors[3], rest.vectors[3]...)};
}

PDIFF_INLINE Bundle operator-(const Bundle& a, const Bundle& b) {
  return each([](Floats x, Floats y) { return x - y; }, a, b);
}
PDIFF_INLINE Bundle operator*(const Bundle& a, const Bundle& b) {
  return each([](Floats x, Floats y) { return x * y; }, a, b);
}
PDIFF_INLINE Bundle mul_add(const Bundle& a, const Bundle& b, const Bundle& c) {
  return each([](Floats x, Floats y, Floats z) { return mul_add(x, y, z); }, a, b, c);
}

}  // namespace pdiff::kernels::PDIFF_ISA
