#pragma once

#include <cstdint>
#include <string_view>

namespace pdiff::kernels {

/// Which codes of a float format are not numbers.
enum class Specials {
  ieee,                  // the top exponent holds infinities and NaNs
  nan_at_top,            // "fn": only the all-ones code is NaN
  nan_at_negative_zero,  // "fnuz": the code of -0 is the one NaN
  none,
};

/// A signed binary float format with subnormals, at most 16 bits wide.
struct FloatFormat {
  std::string_view name;
  int exponent_bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  Specials specials = Specials::ieee;

  constexpr int bits() const { return 1 + exponent_bits + mantissa_bits; }
  float max() const;
  float min_normal() const;
  float min_subnormal() const;
  /// The gap between neighbouring values at this magnitude.
  float step_at(float value) const;

  bool operator==(const FloatFormat&) const = default;
};

inline constexpr FloatFormat kBf16{"bf16", 8, 7, 127, Specials::ieee};
inline constexpr FloatFormat kFp16{"fp16", 5, 10, 15, Specials::ieee};
inline constexpr FloatFormat kFp8E4M3{"fp8", 4, 3, 7, Specials::nan_at_top};
inline constexpr FloatFormat kFp8E4M3Fnuz{"fp8-e4m3fnuz", 4, 3, 8, Specials::nan_at_negative_zero};
inline constexpr FloatFormat kFp8E5M2{"fp8-e5m2", 5, 2, 15, Specials::ieee};
inline constexpr FloatFormat kFp8E5M2Fnuz{"fp8-e5m2fnuz", 5, 2, 16, Specials::nan_at_negative_zero};
inline constexpr FloatFormat kFp4E2M1{"fp4", 2, 1, 1, Specials::none};

/// The integers from `min` to `max`, all of which float32 holds exactly.
struct IntegerRange {
  int32_t min = 0;
  int32_t max = 0;

  bool operator==(const IntegerRange&) const = default;
};

inline constexpr IntegerRange kU16{0, 65535};
inline constexpr IntegerRange kS16{-32768, 32767};
inline constexpr IntegerRange kU8{0, 255};
inline constexpr IntegerRange kS8{-128, 127};

/// Rounding to the nearest value of a float format or an integer range, ties to even.
struct Rounding {
  enum class Kind { none, floating, integer };

  Kind kind = Kind::none;
  FloatFormat format;
  /// Whether values beyond the format, infinities included, become its largest value rather than infinity or NaN.
  bool saturate = false;
  IntegerRange range;

  static constexpr Rounding to(const FloatFormat& format, bool saturate = false) {
    return {Kind::floating, format, saturate, {}};
  }
  /// Always saturates. NaN becomes the range's minimum, and zero has no sign.
  static constexpr Rounding to(IntegerRange range) { return {Kind::integer, {}, true, range}; }

  bool operator==(const Rounding&) const = default;
};

/// What a rounding destroyed.
struct LossCounts {
  int64_t clipped = 0;  // finite values that rounded beyond the range, whether they saturated or overflowed
  int64_t flushed = 0;  // nonzero values that became zero

  LossCounts& operator+=(const LossCounts& other) {
    clipped += other.clipped;
    flushed += other.flushed;
    return *this;
  }
};

}  // namespace pdiff::kernels
