#pragma once

// The vectors of the ISA that a file in simd/ is being compiled for: one of PDIFF_ISA_PORTABLE, PDIFF_ISA_AVX2,
// PDIFF_ISA_AVX512 and PDIFF_ISA_NEON is defined. Such a file keeps its code in the namespace pdiff::kernels::PDIFF_ISA
// and uses no containers, oneTBB or Eigen, whose templates the linker would share between ISAs.
//
// Use xsimd's + - * / & | ^ << >> < <= > >= ==, select, any, all and sqrt, and integer min and max. Its fma, negation,
// !=, float min and max, rounding, shuffles and math differ between ISAs or versions: use the functions here.

#include <cstdint>
#include <cstring>
#include <utility>

#include "kernels/dispatch.h"

// xsimd's wide ISAs call its narrow ones, so each build of it gets a namespace of its own.
#define PDIFF_PASTE(a, b) a##b
#define PDIFF_JOIN(a, b) PDIFF_PASTE(a, b)
#define xsimd PDIFF_JOIN(xsimd_, PDIFF_ISA)
#include <xsimd/xsimd.hpp>

#define PDIFF_INLINE [[gnu::always_inline]] inline
#define PDIFF_UNROLL _Pragma("GCC unroll 32")

namespace pdiff::kernels::PDIFF_ISA {

#if defined(PDIFF_ISA_AVX512)
using Arch = xsimd::avx512bw;
#elif defined(PDIFF_ISA_AVX2)
using Arch = xsimd::fma3<xsimd::avx2>;
#elif defined(__aarch64__)
using Arch = xsimd::neon64;
#else
using Arch = xsimd::sse2;
#endif

using Floats = xsimd::batch<float, Arch>;
using Ints = xsimd::batch<int32_t, Arch>;
using Doubles = xsimd::batch<double, Arch>;
using Mask = xsimd::batch_bool<float, Arch>;
using IntMask = xsimd::batch_bool<int32_t, Arch>;

inline constexpr int kLanes = Floats::size;

/// The same bits as another vector or mask type.
template <class To, class From>
PDIFF_INLINE To reinterpret(From x) {
  return To((typename To::register_type)x.data);
}
PDIFF_INLINE Ints bits_of(Floats x) { return reinterpret<Ints>(x); }
PDIFF_INLINE Floats from_bits(Ints x) { return reinterpret<Floats>(x); }

PDIFF_INLINE Floats load(const float* from) { return Floats::load_unaligned(from); }
PDIFF_INLINE void store(float* to, Floats x) { x.store_unaligned(to); }

/// Which lanes lie below `count`.
PDIFF_INLINE Mask first_lanes(int64_t count) {
  static constexpr float kIndices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kIndices) < Floats(static_cast<float>(count));
}

/// Reads `count` floats, from 0 to kLanes, and nothing beyond them. The other lanes are +0.
PDIFF_INLINE Floats load_first(const float* from, int64_t count) {
#if defined(PDIFF_ISA_AVX512)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), from);
#elif defined(PDIFF_ISA_AVX2)
  return _mm256_maskload_ps(from, _mm256_castps_si256(first_lanes(count)));
#else
  return Floats::register_type{count > 0 ? from[0] : 0.0F, count > 1 ? from[1] : 0.0F, count > 2 ? from[2] : 0.0F,
                               count > 3 ? from[3] : 0.0F};
#endif
}

/// Writes `count` floats, from 0 to kLanes.
PDIFF_INLINE void store_first(float* to, Floats x, int64_t count) {
#if defined(PDIFF_ISA_AVX512)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), x);
#else
  // AVX2's masked store is microcoded on AMD.
  float lanes[kLanes];
  store(lanes, x);
  int done = 0;
  PDIFF_UNROLL
  for (int piece = kLanes; piece > 0; piece /= 2) {
    if (count - done < piece) continue;
    std::memcpy(to + done, lanes + done, piece * sizeof(float));
    if (piece == kLanes) return;
    done += piece;
  }
#endif
}

/// a * b + c, rounded once. xsimd rounds twice where it knows no instruction, which in 8.1 includes AVX-512.
PDIFF_INLINE Floats mul_add(Floats a, Floats b, Floats c) {
#if defined(PDIFF_ISA_AVX512)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(PDIFF_ISA_AVX2)
  return xsimd::fma(a, b, c);
#elif defined(PDIFF_ISA_NEON)
  return vfmaq_f32(c, a, b);
#else
  const auto lane = [&](int i) { return __builtin_fmaf(a.data[i], b.data[i], c.data[i]); };
  return Floats::register_type{lane(0), lane(1), lane(2), lane(3)};
#endif
}

/// `a > b ? a : b`, so `b` where either is NaN or both are zero.
PDIFF_INLINE Floats greater_of(Floats a, Floats b) {
#if defined(PDIFF_ISA_AVX512)
  return _mm512_max_ps(a, b);
#elif defined(PDIFF_ISA_AVX2)
  return _mm256_max_ps(a, b);
#else
  return select(a > b, a, b);
#endif
}

/// `a < b ? a : b`.
PDIFF_INLINE Floats lesser_of(Floats a, Floats b) {
#if defined(PDIFF_ISA_AVX512)
  return _mm512_min_ps(a, b);
#elif defined(PDIFF_ISA_AVX2)
  return _mm256_min_ps(a, b);
#else
  return select(a < b, a, b);
#endif
}

PDIFF_INLINE Floats sign_bit(Floats x) { return x & Floats(-0.0F); }
PDIFF_INLINE Floats magnitude(Floats x) { return from_bits(bits_of(x) & Ints(INT32_MAX)); }
PDIFF_INLINE Floats negate(Floats x) { return x ^ Floats(-0.0F); }
PDIFF_INLINE Mask is_number(Floats x) { return x == x; }  // NOLINT(misc-redundant-expression)

/// Lane `i` of the result is lane `Pick::lane(i)` of `a` followed by `b`.
template <class Pick>
PDIFF_INLINE Floats shuffle_lanes(Floats a, Floats b) {
  return [&]<int... i>(std::integer_sequence<int, i...>) {
    return Floats(__builtin_shufflevector(a.data, b.data, Pick::lane(i)...));
  }(std::make_integer_sequence<int, kLanes>{});
}

/// Interleaves the low or high halves of each group of `group` lanes, `run` lanes at a time.
template <int half, int group = kLanes, int run = 1>
struct Interleave {
  static constexpr int lane(int i) {
    return i / group * group + half * group / 2 + i % group / (2 * run) * run + i % run + i / run % 2 * kLanes;
  }
};

/// One round of a transposition: pairs the rows that lie `distance` apart within each `span` rows.
template <int span, int distance, int group, int run>
PDIFF_INLINE void interleave_rows(Floats (&rows)[kLanes]) {
  Floats mixed[kLanes];
  PDIFF_UNROLL
  for (int pair = 0; pair < kLanes / 2; ++pair) {
    const int base = pair / (span / 2) * span, index = pair % (span / 2);
    const Floats a = rows[base + index], b = rows[base + index + span / 2];
    const int to = base + index / distance * 2 * distance + index % distance;
    mixed[to] = shuffle_lanes<Interleave<0, group, run>>(a, b);
    mixed[to + distance] = shuffle_lanes<Interleave<1, group, run>>(a, b);
  }
  PDIFF_UNROLL
  for (int row = 0; row < kLanes; ++row) rows[row] = mixed[row];
}

/// Transposes 4 x 4 blocks, whose shuffles stay within 128 bits and are cheap, and then moves the blocks.
PDIFF_INLINE void transpose_square(Floats (&rows)[kLanes]) {
  interleave_rows<4, 1, 4, 1>(rows);
  interleave_rows<4, 1, 4, 1>(rows);
  PDIFF_UNROLL
  for (int blocks = kLanes / 4; blocks > 1; blocks /= 2) interleave_rows<kLanes, 4, kLanes, 4>(rows);
}

}  // namespace pdiff::kernels::PDIFF_ISA

// On Arm, xsimd refines estimates of float32 quotients and square roots, which are then not correctly rounded.
#ifdef __aarch64__
template <>
inline xsimd::batch<float, xsimd::neon64>& xsimd::batch<float, xsimd::neon64>::operator/=(const batch& other) noexcept {
  return *this = vdivq_f32(this->data, other.data);
}

namespace pdiff::kernels::PDIFF_ISA {
PDIFF_INLINE Floats sqrt(Floats x) { return vsqrtq_f32(x); }
}  // namespace pdiff::kernels::PDIFF_ISA
#endif
