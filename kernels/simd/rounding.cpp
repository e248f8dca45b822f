#include <type_traits>

#include "kernels/rounding_kernels.h"
#include "kernels/simd/rounders.h"

namespace pdiff::kernels::PDIFF_ISA {
namespace {

static_assert(Arch::supported(), "the compiler's flags do not enable this ISA");

PDIFF_KERNEL void round_rows(const Rounding& rounding, const float* x, int64_t x_stride, Matrix y, Extent extent,
                             LossCounts* losses) {
  // Weights come straight from memory, in runs that are too short for the hardware to see them coming.
  constexpr int64_t kAhead = 1024;
  const int64_t ahead =
      extent.rows == 1 || extent.cols == 0 ? kAhead : (kAhead + extent.cols - 1) / extent.cols * x_stride;
  with_rounder(rounding, losses, [&](const auto rounder, auto& tally) {
    for (int64_t row = 0; row < extent.rows; ++row, x += x_stride, y.data += y.row_stride) {
      const auto value = [&](int64_t i, auto lanes) {
        prefetch(x, ahead + i);
        return load(x + i, lanes);
      };
      round_row(extent.cols, rounder, tally, value,
                [&](int64_t i, Floats rounded, auto lanes) { store(y.data + i, rounded, lanes); });
    }
  });
}

/// Up to a vector of integers, widened. The other lanes are 0.
template <class Integer, class Lanes>
PDIFF_INLINE Ints load_integers(const Integer* from, Lanes lanes) {
#if defined(PDIFF_ISA_AVX512)
  if constexpr (std::is_same_v<Lanes, Whole> && sizeof(Integer) == 1) return _mm512_cvtepu8_epi32(_mm_loadu_epi8(from));
  if constexpr (std::is_same_v<Lanes, Whole> && sizeof(Integer) == 2)
    return _mm512_cvtepu16_epi32(_mm256_loadu_epi16(from));
#elif defined(PDIFF_ISA_AVX2)
  const auto* packed = reinterpret_cast<const __m128i*>(from);
  if constexpr (std::is_same_v<Lanes, Whole> && sizeof(Integer) == 1)
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64(packed));
  if constexpr (std::is_same_v<Lanes, Whole> && sizeof(Integer) == 2)
    return _mm256_cvtepu16_epi32(_mm_loadu_si128(packed));
#endif
  if constexpr (std::is_same_v<Lanes, Whole> && sizeof(Integer) == 4) return Ints::load_unaligned(from);
  int32_t widened[kLanes] = {};
  for (int64_t i = 0; i < lanes.count; ++i) widened[i] = from[i];
  return Ints::load_unaligned(widened);
}

PDIFF_KERNEL void quantize_range(const Quantization& quantization, const float* x, float* y, int64_t begin, int64_t end,
                                 LossCounts* losses) {
  const auto channels = static_cast<int64_t>(quantization.scales.size());
  const int64_t stride = channels == 1 ? end : quantization.channel_stride;
  const float* scales = quantization.scales.data();
  const int32_t* zero_points = quantization.zero_points.empty() ? nullptr : quantization.zero_points.data();
  with_rounder(quantization.rounding, losses, [&](const auto rounder, auto& tally) {
    const auto round_trip = [&](int64_t i, auto lanes, Floats scale, Ints zero_point) {
      const Floats value = load(x + i, lanes);
      if constexpr (std::is_same_v<decltype(rounder), const IntegerRounder>) {
        store(y + i, round_vector(rounder.less(to_float(zero_point)), value / scale, value, tally) * scale, lanes);
      } else {
        store(y + i, round_vector(rounder, value / scale, value, tally) * scale, lanes);
      }
    };
    // A run is one channel, or where every element is in the next channel, one round of them.
    const int64_t run = stride == 1 ? channels : stride;
    for (int64_t start = begin, count = 0; start < end; start += count) {
      const int64_t channel = start / stride % channels;
      count = run - start % run < end - start ? run - start % run : end - start;
      if (stride == 1) {
        for_each_vector(count, [&](int64_t i, auto lanes) {
          round_trip(start + i, lanes, pad(load(scales + channel + i, lanes), 1, lanes),
                     zero_points != nullptr ? load_integers(zero_points + channel + i, lanes) : Ints(0));
        });
      } else {
        const Floats scale(scales[channel]);
        const Ints zero_point(zero_points != nullptr ? zero_points[channel] : 0);
        for_each_vector(count, [&](int64_t i, auto lanes) { round_trip(start + i, lanes, scale, zero_point); });
      }
    }
  });
}

/// The code of a value that the format holds.
PDIFF_INLINE Ints code_of(Floats value, const FloatFormat& format) {
  const Floats size = magnitude(value), min_normal = floats_with_bits(min_normal_bits(format));
  // Adding the least normal value lines a subnormal's bits up with the mantissa.
  const Floats aligned = select(size < min_normal, from_bits(bits_of(size + min_normal) - bits_of(min_normal)),
                                from_bits(bits_of(size) - Ints(rebias_bits(format))));
  const int32_t past_max = max_code(format) + 1;  // infinity, or NaN in a format without it
  const int32_t quiet = format.specials == Specials::ieee ? 1 << (format.mantissa_bits - 1) : 0;
  const Ints code = select(reinterpret<IntMask>(is_number(value)),
                           min(bits_of(aligned) >> dropped_bits(format), Ints(past_max)), Ints(past_max | quiet));
  return code | ((bits_of(value) >> 31) & Ints(sign_code(format)));
}

template <class Code>
PDIFF_KERNEL void encode_run(const Rounding& rounding, const float* x, Code* codes, int64_t count) {
  const FloatFormat format = rounding.format;
  with_rounder(rounding, [&](const auto rounder) {
    NoTally unused;
    for_each_vector(count, [&](int64_t i, auto lanes) {
      const Floats value = load(x + i, lanes);
      int32_t wide[kLanes];
      code_of(round_vector(rounder, value, value, unused), format).store_unaligned(wide);
      for (int64_t lane = 0; lane < lanes.count; ++lane) codes[i + lane] = static_cast<Code>(wide[lane]);
    });
  });
}

PDIFF_INLINE Floats value_of(Ints code, const FloatFormat& format) {
  const Ints size_code = code & Ints(sign_code(format) - 1);
  const Ints aligned = size_code << dropped_bits(format);
  const Floats min_normal = floats_with_bits(min_normal_bits(format));
  const Floats normal = from_bits(aligned + Ints(rebias_bits(format)));
  Floats size = select(normal < min_normal, from_bits(aligned + bits_of(min_normal)) - min_normal, normal);
  const Floats special = format.specials == Specials::ieee ? from_bits(aligned) | Floats(kInfinity) : Floats(kNan);
  const IntMask is_special = format.specials == Specials::nan_at_negative_zero ? code == Ints(sign_code(format))
                                                                               : size_code > Ints(max_code(format));
  size = select(reinterpret<Mask>(is_special), special, size);
  return size | sign_bit(from_bits(code << (32 - format.bits())));
}

template <class Code>
PDIFF_KERNEL void decode_run(const FloatFormat& shared_format, const Code* codes, float* y, int64_t count) {
  const FloatFormat format = shared_format;  // a copy, which the stores cannot alias
  const auto run = [&](auto decode_codes) {
    for_each_vector(count,
                    [&](int64_t i, auto lanes) { store(y + i, decode_codes(load_integers(codes + i, lanes)), lanes); });
  };
  if (is_truncated_float(format)) return run([&](Ints code) { return from_bits(code << dropped_bits(format)); });
#if defined(PDIFF_ISA_AVX2) || defined(PDIFF_ISA_AVX512)
  for (; sizeof(Code) == 2 && is_half(format) && count >= 8; count -= 8, codes += 8, y += 8) {
    _mm256_storeu_ps(y, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(codes))));
  }
#endif
  run([&](Ints code) { return value_of(code, format); });
}

constexpr RoundingKernels kRounding{round_rows,           quantize_range,      encode_run<uint8_t>,
                                    encode_run<uint16_t>, decode_run<uint8_t>, decode_run<uint16_t>};

}  // namespace
}  // namespace pdiff::kernels::PDIFF_ISA

PDIFF_EXPORT_KERNELS(RoundingKernels, kRounding)
