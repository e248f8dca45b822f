#pragma once

#include "kernels/format_bits.h"
#include "kernels/simd/loops.h"

// A rounder has a `careful` path, and may have a `quick` one that says where it gives the same bits. Losses are
// judged against `source`, which is x before any scaling.
namespace pdiff::kernels::PDIFF_ISA {

PDIFF_INLINE Mask and_not(Mask a, Mask b) {
  return reinterpret<Mask>(
      IntMask(static_cast<IntMask::register_type>(reinterpret<IntMask>(a).data & ~reinterpret<IntMask>(b).data)));
}

/// Loss counts by lane, for `losses` if that is given.
class Tally {
 public:
  PDIFF_INLINE explicit Tally(LossCounts* losses) : losses_(losses) {}

  PDIFF_INLINE bool is_wanted() const { return losses_ != nullptr; }
  PDIFF_INLINE void count_clipped(Mask beyond, Floats source) {
    count(clipped_, beyond & (magnitude(source) < Floats(kInfinity)));
  }
  PDIFF_INLINE void count_flushed(Floats rounded, Floats source) {
    count(flushed_, and_not(rounded == Floats(0.0F), source == Floats(0.0F)));
  }
  PDIFF_INLINE void report() const {
    if (!is_wanted() || all((clipped_ | flushed_) == Ints(0))) return;
    __atomic_fetch_add(&losses_->clipped, total(clipped_), __ATOMIC_RELAXED);
    __atomic_fetch_add(&losses_->flushed, total(flushed_), __ATOMIC_RELAXED);
  }

 private:
  PDIFF_INLINE static void count(Ints& counts, Mask mask) {
#ifdef PDIFF_ISA_AVX512
    counts = select(reinterpret<IntMask>(mask), counts + Ints(1), counts);
#else
    counts = counts - reinterpret<Ints>(mask);
#endif
  }
  PDIFF_INLINE static int64_t total(Ints counts) {
    int32_t lanes[kLanes];
    counts.store_unaligned(lanes);
    int64_t sum = 0;
    for (const int32_t lane : lanes) sum += lane;
    return sum;
  }

  Ints clipped_ = Ints(0);
  Ints flushed_ = Ints(0);
  LossCounts* losses_;
};

struct NoTally {
  PDIFF_INLINE static bool is_wanted() { return false; }
  PDIFF_INLINE void count_clipped(Mask /*beyond*/, Floats /*source*/) {}
  PDIFF_INLINE void count_flushed(Floats /*rounded*/, Floats /*source*/) {}
};

PDIFF_INLINE Floats floats_with_bits(int32_t bits) { return from_bits(Ints(bits)); }

/// What a float format makes of a magnitude beyond its largest.
PDIFF_INLINE Floats overflow_value(const Rounding& rounding) {
  const Specials specials = rounding.format.specials;
  if (rounding.saturate || specials == Specials::none) return floats_with_bits(max_bits(rounding.format));
  return Floats(specials == Specials::ieee ? kInfinity : kNan);
}

struct QuickRounding {
  Floats value;
  Mask holds;
};

/// For formats with float32's exponents, such as bf16.
class MantissaRounder {
 public:
  PDIFF_INLINE explicit MantissaRounder(const Rounding& rounding)
      : splitter_(static_cast<float>((1 << dropped_bits(rounding.format)) + 1)),
        kept_(floats_with_bits(-(1 << dropped_bits(rounding.format)))),
        overflow_(overflow_value(rounding)),
        dropped_(dropped_bits(rounding.format)) {}

  static constexpr bool kQuickFlushes = false;

  PDIFF_INLINE QuickRounding quick(Floats x) const {
    // Veltkamp's splitting rounds to even. It gives NaN for a huge x and may keep too many bits of a subnormal one.
    const Floats spread = x * splitter_;
    const Floats split = spread - (spread - x);
    return {split, (split & kept_) == split};
  }

  PDIFF_INLINE Floats careful(Floats x, Floats source, auto& tally) const {
    const Ints size = bits_of(magnitude(x));
    const Floats rounded = from_bits(size + Ints((1 << (dropped_ - 1)) - 1) + ((size >> dropped_) & Ints(1))) & kept_;
    const Floats result = select(is_number(x), rounded, Floats(kNan));
    const Mask beyond = result == Floats(kInfinity);
    tally.count_clipped(beyond, source);
    tally.count_flushed(result, source);
    return select(beyond, overflow_, result) | sign_bit(x);
  }

 private:
  Floats splitter_;
  Floats kept_;
  Floats overflow_;
  int dropped_;
};

/// For formats with fewer exponents.
class NarrowRounder {
 public:
  PDIFF_INLINE explicit NarrowRounder(const Rounding& rounding)
      : max_(floats_with_bits(max_bits(rounding.format))),
        overflow_(overflow_value(rounding)),
        zero_(rounding.format.specials == Specials::nan_at_negative_zero ? 0.0F : -0.0F),
        nan_(rounding.format.specials == Specials::none ? max_ : Floats(kNan)),
        nan_sign_(rounding.format.specials == Specials::none ? 0.0F : -0.0F),
        min_normal_(floats_with_bits(min_normal_bits(rounding.format))),
        shift_(dropped_bits(rounding.format) << kFloatMantissaBits) {}

  static constexpr bool kQuickFlushes = true;

  PDIFF_INLINE QuickRounding quick(Floats x) const {
    return {with_sign(round_size(magnitude(x)), x), magnitude(x) <= max_};
  }

  PDIFF_INLINE Floats careful(Floats x, Floats source, auto& tally) const {
    const Floats rounded = round_size(lesser_of(magnitude(x), max_ + max_));
    const Mask beyond = (rounded > max_) & is_number(x);
    tally.count_clipped(beyond, source);
    tally.count_flushed(rounded, source);
    const Floats number = with_sign(select(beyond, overflow_, rounded), x);
    return select(is_number(x), number, nan_ | (x & nan_sign_));
  }

 private:
  /// Adding a power of two whose last bit is worth one step makes the hardware round.
  PDIFF_INLINE Floats round_size(Floats size) const {
    const Floats carrier = from_bits(bits_of(greater_of(size & Floats(kInfinity), min_normal_)) + shift_);
    return (size + carrier) - carrier;
  }
  PDIFF_INLINE Floats with_sign(Floats rounded, Floats x) const { return (rounded | sign_bit(x)) + zero_; }

  Floats max_;
  Floats overflow_;
  Floats zero_;  // adding +0 takes the sign off a zero, and adding -0 changes nothing
  Floats nan_;
  Floats nan_sign_;
  Floats min_normal_;
  Ints shift_;
};

PDIFF_INLINE bool is_half(const FloatFormat& format) {
  return format.exponent_bits == kFp16.exponent_bits && format.mantissa_bits == kFp16.mantissa_bits &&
         format.bias == kFp16.bias && format.specials == kFp16.specials;
}

/// For fp16, which the CPU converts to and from.
class HalfRounder {
 public:
  PDIFF_INLINE explicit HalfRounder(const Rounding& rounding) : overflow_(overflow_value(rounding)) {}

  static constexpr bool kQuickFlushes = true;

  PDIFF_INLINE QuickRounding quick(Floats x) const {
#if defined(PDIFF_ISA_AVX512)
    const Floats rounded = _mm512_cvtph_ps(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(PDIFF_ISA_AVX2)
    const Floats rounded = _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(PDIFF_ISA_NEON)
    const Floats rounded = vcvt_f32_f16(vcvt_f16_f32(x));
#else
    NoTally uncounted;
    const Floats rounded = NarrowRounder(Rounding::to(kFp16)).careful(x, x, uncounted);
#endif
    return {rounded, magnitude(rounded) < Floats(kInfinity)};
  }

  PDIFF_INLINE Floats careful(Floats x, Floats source, auto& tally) const {
    const Floats rounded = quick(x).value;
    const Mask beyond = magnitude(rounded) == Floats(kInfinity);
    tally.count_flushed(rounded, source);
    tally.count_clipped(beyond, source);
    return select(beyond, overflow_ | sign_bit(x), rounded);
  }

 private:
  Floats overflow_;
};

class IntegerRounder {
 public:
  PDIFF_INLINE explicit IntegerRounder(IntegerRange range)
      : min_(static_cast<float>(range.min)), max_(static_cast<float>(range.max)) {}

  PDIFF_INLINE IntegerRounder less(Floats zero_point) const {
    IntegerRounder shifted = *this;
    shifted.min_ = min_ - zero_point;
    shifted.max_ = max_ - zero_point;
    return shifted;
  }

  /// It has no quick path, since clipping is common where a quantizer stands in for a ReLU.
  PDIFF_INLINE Floats careful(Floats x, Floats source, auto& tally) const {
    const Floats rounded = round_even(x);
    const Floats clamped = lesser_of(greater_of(rounded, min_), max_);
    if (tally.is_wanted()) {
      tally.count_flushed(rounded, source);
      // Zeros pad the end of a row, so they never count, even where the range lacks zero.
      if (!all(rounded == clamped)) tally.count_clipped(and_not(~(source == Floats(0.0F)), rounded == clamped), source);
    }
    return clamped + Floats(0.0F);
  }

 private:
  Floats min_;
  Floats max_;
};

struct NoRounder {
  PDIFF_INLINE static Floats careful(Floats x, Floats /*source*/, auto& /*tally*/) { return x; }
};

/// Rounds vectors in place, with one test for all of them.
template <int count, class Rounder>
PDIFF_INLINE void round_vectors(const Rounder& rounder, Floats (&x)[count], const Floats (&sources)[count],
                                auto& tally) {
  if constexpr (requires { Rounder::kQuickFlushes; }) {
    Floats rounded[count];
    Mask holds(true);
    PDIFF_UNROLL
    for (int i = 0; i < count; ++i) {
      const QuickRounding quick = rounder.quick(x[i]);
      rounded[i] = quick.value;
      holds = i == 0 ? quick.holds : holds & quick.holds;
    }
    if (all(holds)) [[likely]] {
      if (Rounder::kQuickFlushes && tally.is_wanted()) {
        PDIFF_UNROLL
        for (int i = 0; i < count; ++i) tally.count_flushed(rounded[i], sources[i]);
      }
      PDIFF_UNROLL
      for (int i = 0; i < count; ++i) x[i] = rounded[i];
      return;
    }
  }
  PDIFF_UNROLL
  for (int i = 0; i < count; ++i) x[i] = rounder.careful(x[i], sources[i], tally);
}

template <class Rounder>
PDIFF_INLINE Floats round_vector(const Rounder& rounder, Floats x, Floats source, auto& tally) {
  Floats one[] = {x};
  round_vectors(rounder, one, {source}, tally);
  return one[0];
}

/// Calls `put(index, rounded, lanes)` with each `value(index, lanes)` along a row.
template <class Rounder, class Value, class Put>
inline void round_row(int64_t count, const Rounder& rounder, auto& tally, Value value, Put put) {
  constexpr int kVectors = 4;
  int64_t done = 0;
  for (; done + kVectors * kLanes <= count; done += kVectors * kLanes) {
    Floats x[kVectors];
    PDIFF_UNROLL
    for (int i = 0; i < kVectors; ++i) x[i] = value(done + i * kLanes, Whole{});
    round_vectors(rounder, x, x, tally);
    PDIFF_UNROLL
    for (int i = 0; i < kVectors; ++i) put(done + i * kLanes, x[i], Whole{});
  }
  for_each_vector(count - done, [&](int64_t i, auto lanes) {
    const Floats x = value(done + i, lanes);
    put(done + i, round_vector(rounder, x, x, tally), lanes);
  });
}

/// Calls `use` with the rounder of a float format.
template <class Use>
inline void with_float_rounder(const Rounding& rounding, Use use) {
  if (is_truncated_float(rounding.format)) return use(MantissaRounder(rounding));
  if (is_half(rounding.format)) return use(HalfRounder(rounding));
  use(NarrowRounder(rounding));
}

/// The same for a float format or an integer range.
template <class Use>
inline void with_lossy_rounder(const Rounding& rounding, Use use) {
  rounding.kind == Rounding::Kind::integer ? use(IntegerRounder(rounding.range)) : with_float_rounder(rounding, use);
}

/// The same for any rounding.
template <class Use>
inline void with_rounder(const Rounding& rounding, Use use) {
  rounding.kind == Rounding::Kind::none ? use(NoRounder{}) : with_lossy_rounder(rounding, use);
}

/// Calls `use(rounder, tally)`, and counts only if `losses` is given.
template <class Use>
inline void with_rounder(const Rounding& rounding, LossCounts* losses, Use use) {
  Tally tally(losses);
  with_rounder(rounding, [&](const auto rounder) { use(rounder, tally); });
  tally.report();
}

}  // namespace pdiff::kernels::PDIFF_ISA
