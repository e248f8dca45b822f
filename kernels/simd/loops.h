#pragma once

#include <limits>

#include "kernels/simd/simd.h"

/// For a function whose loops must hold no calls. GCC stops flattening at a PDIFF_INLINE function, so those that take
/// a large callback are plain `inline`.
#define PDIFF_KERNEL [[gnu::flatten, gnu::noinline]]

namespace pdiff::kernels::PDIFF_ISA {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// A loop body is compiled twice: for whole vectors, and for the part of one that ends a row.
struct Whole {
  static constexpr int64_t count = kLanes;
};
struct Part {
  int64_t count = 0;
};

PDIFF_INLINE Floats load(const float* from, Whole /*lanes*/) { return load(from); }
PDIFF_INLINE Floats load(const float* from, Part lanes) { return load_first(from, lanes.count); }
PDIFF_INLINE void store(float* to, Floats x, Whole /*lanes*/) { store(to, x); }
PDIFF_INLINE void store(float* to, Floats x, Part lanes) { store_first(to, x, lanes.count); }

/// Replaces the lanes beyond the row.
PDIFF_INLINE Floats pad(Floats x, float /*filler*/, Whole /*lanes*/) { return x; }
PDIFF_INLINE Floats pad(Floats x, float filler, Part lanes) {
  return select(first_lanes(lanes.count), x, Floats(filler));
}

/// Asks for the line `offset` elements after `base`, which need not lie in the same array.
template <class T>
PDIFF_INLINE void prefetch(const T* base, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset * sizeof(T)));
}

/// Calls `body(index, lanes)` along a row.
template <class Body>
inline void for_each_vector(int64_t count, Body body) {
  const int64_t whole = count & -kLanes;
  for (int64_t i = 0; i < whole; i += kLanes) body(i, Whole{});
  if (whole < count) body(whole, Part{count - whole});
}

template <int distance>
struct SwapLanes {
  static constexpr int lane(int i) { return i ^ distance; }
};

/// Combines the upper half of the lanes with the lower, and so on down to one.
template <int distance = kLanes / 2, class Combine>
PDIFF_INLINE float fold_lanes(Floats x, Combine combine) {
  if constexpr (distance == 0) {
    return x.data[0];
  } else {
    return fold_lanes<distance / 2>(combine(x, shuffle_lanes<SwapLanes<distance>>(x, x)), combine);
  }
}

inline constexpr auto kAdd = [](Floats a, Floats b) { return a + b; };
inline constexpr auto kGreater = [](Floats a, Floats b) { return greater_of(a, b); };
inline constexpr auto kLesser = [](Floats a, Floats b) { return lesser_of(a, b); };

/// Sixteen running results on every ISA, so that a sum's order does not depend on the width of a vector.
struct Stripes {
  static constexpr int kWidth = 16;
  static constexpr int kVectors = kWidth / kLanes;

  Floats vectors[kVectors];

  PDIFF_INLINE explicit Stripes(float start = 0) {
    PDIFF_UNROLL
    for (Floats& vector : vectors) vector = Floats(start);
  }

  template <class Combine>
  PDIFF_INLINE float fold(Combine combine) const {
    if constexpr (kVectors == 1) return fold_lanes(vectors[0], combine);
    if constexpr (kVectors == 2) return fold_lanes(combine(vectors[0], vectors[kVectors - 1]), combine);
    const auto pair = [&](int i) { return combine(vectors[i % kVectors], vectors[(i + 2) % kVectors]); };
    return fold_lanes(combine(pair(0), pair(1)), combine);
  }
};

/// Calls `body(stripe, index, lanes)` along a row, where `stripe` indexes `Stripes::vectors`.
template <class Body>
inline void for_each_stripe(int64_t count, Body body) {
  const int64_t whole = count & -Stripes::kWidth;
  for (int64_t i = 0; i < whole; i += Stripes::kWidth) {
    PDIFF_UNROLL
    for (int stripe = 0; stripe < Stripes::kVectors; ++stripe) body(stripe, i + stripe * kLanes, Whole{});
  }
  PDIFF_UNROLL
  for (int stripe = 0; stripe < Stripes::kVectors; ++stripe) {
    const int64_t i = whole + stripe * kLanes;
    if (i < count) body(stripe, i, Part{count - i < kLanes ? count - i : kLanes});
  }
}

/// Combines `term(index, lanes)` along a row, starting from a value that `combine` ignores.
template <class Combine, class Term>
inline float fold_row(int64_t count, float identity, Combine combine, Term term) {
  Stripes results(identity);
  for_each_stripe(count, [&](int stripe, int64_t i, auto lanes) {
    results.vectors[stripe] = combine(results.vectors[stripe], pad(term(i, lanes), identity, lanes));
  });
  return results.fold(combine);
}

template <class Term>
inline float sum_row(int64_t count, Term term) {
  return fold_row(count, 0, kAdd, term);
}

/// Ties go to even, and the sign stays.
PDIFF_INLINE Floats round_even(Floats x) {
#if defined(PDIFF_ISA_AVX512) || defined(PDIFF_ISA_AVX2)
  return xsimd::nearbyint(x);
#elif defined(PDIFF_ISA_NEON)
  return vrndnq_f32(x);
#else
  const Floats size = magnitude(x), all_whole(0x1p23F);
  return select(size < all_whole, (size + all_whole) - all_whole, size) | sign_bit(x);
#endif
}

/// IEEE 754's minimum: NaN wins, and -0 lies below +0.
PDIFF_INLINE Floats minimum(Floats a, Floats b) { return lesser_of(a, b) | lesser_of(b, a); }
PDIFF_INLINE Floats maximum(Floats a, Floats b) { return negate(minimum(negate(a), negate(b))); }

}  // namespace pdiff::kernels::PDIFF_ISA
