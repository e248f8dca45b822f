#pragma once

#include <cstdint>

#include "kernels/format.h"

// A format's landmarks, as its own codes and as float32 bit patterns.
namespace pdiff::kernels {

inline constexpr int kFloatMantissaBits = 23;
inline constexpr int kFloatBias = 127;

constexpr int32_t sign_code(const FloatFormat& format) { return 1 << (format.bits() - 1); }

constexpr int32_t max_code(const FloatFormat& format) {
  const int32_t reserved = format.specials == Specials::ieee         ? 1 << format.mantissa_bits
                           : format.specials == Specials::nan_at_top ? 1
                                                                     : 0;
  return sign_code(format) - 1 - reserved;
}

/// How many of float32's mantissa bits the format lacks.
constexpr int dropped_bits(const FloatFormat& format) { return kFloatMantissaBits - format.mantissa_bits; }

/// What turns a normal code, shifted left by `dropped_bits`, into float32.
constexpr int32_t rebias_bits(const FloatFormat& format) { return (kFloatBias - format.bias) << kFloatMantissaBits; }

constexpr int32_t max_bits(const FloatFormat& format) {
  return (max_code(format) << dropped_bits(format)) + rebias_bits(format);
}

constexpr int32_t min_normal_bits(const FloatFormat& format) { return rebias_bits(format) + (1 << kFloatMantissaBits); }

/// Whether the format is float32 with a shorter mantissa.
constexpr bool is_truncated_float(const FloatFormat& format) { return format.bias == kFloatBias; }

}  // namespace pdiff::kernels
