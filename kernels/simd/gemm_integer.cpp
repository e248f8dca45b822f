#include "kernels/simd/panels.h"

namespace pdiff::kernels::PDIFF_ISA {
namespace {

PDIFF_INLINE Ints load_ints(const int32_t* from) { return Ints::load_unaligned(from); }

/// The low half of each lane of `low`, and then of `high`.
PDIFF_INLINE Ints narrow_lanes(Ints low, Ints high) {
  using Shorts = int16_t __attribute__((vector_size(sizeof(Ints))));
  return [&]<int... i>(std::integer_sequence<int, i...>) {
    return Ints((Ints::register_type)__builtin_shufflevector((Shorts)low.data, (Shorts)high.data, 2 * i...));
  }(std::make_integer_sequence<int, 2 * kLanes>{});
}

/// As `Ints`, but GCC keeps these in place where it would copy x86's untyped registers at every step.
/// They are unsigned, since they may wrap around.
using Accumulator = uint32_t __attribute__((vector_size(sizeof(Ints))));

// `add_products` adds both products of a pair of `a`, in every lane, and two rows of `b`, as `pair_rows` joins them.
#if defined(__aarch64__)
PDIFF_INLINE Ints pair_rows(Ints even, Ints odd) { return narrow_lanes(even, odd); }

PDIFF_INLINE void add_products(Accumulator& sums, Ints a, Ints b) {
  const int16x8_t pair = vreinterpretq_s16_s32(a), rows = vreinterpretq_s16_s32(b);
  sums =
      (Accumulator)vmlal_high_laneq_s16(vmlal_laneq_s16((int32x4_t)sums, vget_low_s16(rows), pair, 0), rows, pair, 1);
}
#else
PDIFF_INLINE Ints pair_rows(Ints even, Ints odd) { return (even & Ints(0xFFFF)) | (odd << 16); }

PDIFF_INLINE void add_products(Accumulator& sums, Ints a, Ints b) {
#if defined(PDIFF_ISA_AVX512)
  sums += (Accumulator)_mm512_madd_epi16(a, b);
#elif defined(PDIFF_ISA_AVX2)
  sums += (Accumulator)_mm256_madd_epi16(a, b);
#else
  sums += (Accumulator)_mm_madd_epi16(a, b);
#endif
}
#endif

/// Where the parts of a packed panel start, in words.
struct PanelLayout {
  int64_t height;
  int64_t digit_size;  // the whole values take as much
  int64_t column_sums;
  int64_t column_peaks;

  PanelLayout(const IntegerPlan& plan, int64_t depth)
      : height(integer_panel_height(plan, depth)),
        digit_size(round_up(depth, kPanelDepthStep) / 2 * kTileCols),
        column_sums((height - 2) * kTileCols),
        column_peaks((height - 1) * kTileCols) {}
};

PDIFF_KERNEL void pack(const IntegerPlan& plan, ConstMatrix b, Extent extent, int32_t* packed) {
  const PanelLayout layout(plan, extent.rows);
  const bool split = plan.b_digits == 2;
  const Ints offset(plan.b_offset);
  for_each_square(b, extent, [&](int64_t row, int64_t col, const Square& square) {
    int32_t* panel = packed + panel_offset(col, layout.height);
    Ints sums = row == 0 ? Ints(0) : load_ints(panel + layout.column_sums);
    const auto value = [&](int i) { return row + i < extent.rows ? xsimd::to_int(square[i]) - offset : Ints(0); };
    PDIFF_UNROLL
    for (int i = 0; i < kLanes; i += 2) {
      const Ints even = value(i), odd = value(i + 1);
      sums += even + odd;
      int32_t* to = panel + (row + i) * (kTileCols / 2);
      pair_rows(even, odd).store_unaligned(to);
      if (!split) continue;
      pair_rows(even >> 8, odd >> 8).store_unaligned(to + layout.digit_size);
      pair_rows(even & Ints(255), odd & Ints(255)).store_unaligned(to + 2 * layout.digit_size);
    }
    sums.store_unaligned(panel + layout.column_sums);
    if (!split) return;
    auto* peaks = reinterpret_cast<float*>(panel + layout.column_peaks);
    Floats peak = row == 0 ? Floats(0.0F) : load(peaks);
    PDIFF_UNROLL
    for (int i = 0; i < kLanes; ++i) peak = greater_of(peak, magnitude(square[i]));
    store(peaks, peak);
  });
}

/// One tile's rows of `a` as pairs of 16-bit integers.
struct Strip {
  alignas(kCacheLine) int32_t pairs[kTileRows][kMaxBlockDepth / 2];
  /// What the offsets add to each sum of a row, apart from the share of its column.
  int64_t corrections[kTileRows];
  /// The largest sum of a row's magnitudes, where `b` is split.
  float weight;
};

/// xsimd's name for this differs between its releases.
PDIFF_INLINE int32_t sum_of_lanes(Ints x) {
  int32_t lanes[kLanes], sum = 0;
  x.store_unaligned(lanes);
  for (const int32_t lane : lanes) sum += lane;
  return sum;
}

void convert_row(const IntegerPlan& plan, const float* a, int64_t depth, int32_t* pairs, int64_t& correction) {
  const Ints offset(plan.a_offset);
  Ints sums(0);
  const auto convert = [&](int64_t k, Floats low, Floats high) {
    const Ints low_values = xsimd::to_int(low) - offset, high_values = xsimd::to_int(high) - offset;
    sums += low_values + high_values;
    narrow_lanes(low_values, high_values).store_unaligned(pairs + k / 2);
  };
  int64_t k = 0;
  for (; k + 2 * kLanes <= depth; k += 2 * kLanes) convert(k, load(a + k), load(a + k + kLanes));
  if (k < depth) {
    const auto load_padded = [&](int64_t at) {
      const int64_t count = at_most(kLanes, depth - at);
      return select(first_lanes(count), load_first(a + at, count), Floats(static_cast<float>(plan.a_offset)));
    };
    convert(k, load_padded(k), load_padded(at_most(depth, k + kLanes)));
  }
  correction = plan.b_offset == 0 ? 0 : plan.b_offset * (sum_of_lanes(sums) + depth * plan.a_offset);
}

/// Whether a tile's true sums fit 32 bits whatever their signs, as those of softmax weights do. They then equal the
/// sums of whole 16-bit factors, however often those wrapped around, and need no second digit.
PDIFF_INLINE bool fits_32_bits(const Strip& strip, const int32_t* peaks, int64_t cols) {
  constexpr float kLimit = 0x1.fep30F;  // with room for the roundings in the weight
  for (int64_t col = 0; col < cols; col += kLanes) {
    if (!all(load(reinterpret_cast<const float*>(peaks) + col) * Floats(strip.weight) < Floats(kLimit))) return false;
  }
  return true;
}

struct TileSums {
  alignas(kCacheLine) int32_t values[kTileRows][kTileCols];
};

/// Makes room for 2^31, which 512 products of the lowest 16-bit and 8-bit integers add up to.
constexpr int32_t kFirstSum = -1;

template <int rows, int vectors>
[[gnu::noinline]] void multiply_panel(const Strip& a, const int32_t* panel, int64_t pairs, int32_t* out) {
  Accumulator sums[rows][vectors];
  PDIFF_UNROLL
  for (int i = 0; i < rows * vectors; ++i)
    sums[i / vectors][i % vectors] = Accumulator{} + static_cast<uint32_t>(kFirstSum);
#pragma GCC unroll 2
  for (int64_t k = 0; k < pairs; ++k) {
    Ints b[vectors];
    PDIFF_UNROLL
    for (int v = 0; v < vectors; ++v) b[v] = load_ints(panel + k * kTileCols + v * kLanes);
    PDIFF_UNROLL
    for (int row = 0; row < rows; ++row) {
      const Ints factor(a.pairs[row][k]);
      PDIFF_UNROLL
      for (int v = 0; v < vectors; ++v) add_products(sums[row][v], factor, b[v]);
    }
  }
  PDIFF_UNROLL
  for (int i = 0; i < rows * vectors; ++i) {
    const Accumulator sum = sums[i / vectors][i % vectors];
    std::memcpy(out + i / vectors * kTileCols + i % vectors * kLanes, &sum, sizeof sum);
  }
}

// The compiler's own vectors, as xsimd 8 converts between neither 32 and 64 bits nor 64-bit integers and floats.
constexpr int kWideLanes = kLanes / 2;
using Wide = int64_t __attribute__((vector_size(8 * kWideLanes)));
using WideDoubles = double __attribute__((vector_size(8 * kWideLanes)));
using HalfInts = int32_t __attribute__((vector_size(4 * kWideLanes)));
using HalfFloats = float __attribute__((vector_size(4 * kWideLanes)));

template <class Vector, class T>
PDIFF_INLINE Vector load_lanes(const T* from, int64_t count = kWideLanes) {
  Vector result{};
  std::memcpy(&result, from, count * sizeof(T));
  return result;
}

template <class Vector, class T>
PDIFF_INLINE void store_lanes(T* to, Vector x, int64_t count) {
  std::memcpy(to, &x, count * sizeof(T));
}

PDIFF_INLINE Wide load_widened(const int32_t* from) {
  return __builtin_convertvector(load_lanes<HalfInts>(from), Wide);
}

PDIFF_INLINE HalfFloats round_to_floats(Wide sums, bool fit_double) {
  if (!fit_double) return __builtin_convertvector(sums, HalfFloats);
  // Added to the bits of 1.5 * 2^52, an integer lands in the low bits of that double's mantissa.
  const WideDoubles anchor = WideDoubles{} + 0x1.8p52;
  return __builtin_convertvector((WideDoubles)(sums + (Wide)anchor) - anchor, HalfFloats);
}

/// What a tile's 32-bit sums lack, by column and by row.
struct Offsets {
  int digits;
  int32_t per_column_sum;
  const int32_t* column_sums;
  const int64_t* rows;
};

constexpr int64_t kNoOffsets[kTileRows] = {};

/// Adds the offsets with wraparound, where the results are known to fit.
PDIFF_INLINE void add_wrapping(const Offsets& offsets, Extent tile, TileSums& sums) {
  for (int64_t col = 0; col < tile.cols; col += kLanes) {
    const Accumulator share =
        (Accumulator)load_ints(offsets.column_sums + col).data * static_cast<uint32_t>(offsets.per_column_sum);
    for (int64_t row = 0; row < tile.rows; ++row) {
      int32_t* at = &sums.values[row][col];
      store_lanes(at, (Accumulator)load_ints(at).data + share + static_cast<uint32_t>(offsets.rows[row]), kLanes);
    }
  }
}

/// Adds a tile's 32-bit sums and their offsets to `vectors` vectors of the 64-bit sums, `count` lanes of each, from
/// column `col` of the tile on.
template <int vectors>
PDIFF_INLINE void carry(bool fit_double, const Offsets& offsets, const TileSums (&digits)[2], const IntegerSums& sums,
                        Block tile, int64_t col, int64_t count) {
  const bool split = offsets.digits == 2;
  const auto each = [&](const auto& body) __attribute__((always_inline)) {
    PDIFF_UNROLL
    for (int v = 0; v < vectors; ++v) body(v, col + v * kWideLanes);
  };
  Wide shares[vectors];
  each([&](int v, int64_t at) {
    shares[v] =
        load_widened(offsets.column_sums + at) * int64_t{offsets.per_column_sum} - (split ? 257 : 1) * kFirstSum;
  });
  for (int64_t row = 0; row < tile.rows; ++row) {
    const int64_t corner = (tile.row + row) * sums.row_stride + tile.col;
    Wide totals[vectors];
    each([&](int v, int64_t at) { totals[v] = load_widened(&digits[0].values[row][at]); });
    if (split) {
      each([&](int v, int64_t at) { totals[v] = totals[v] * 256 + load_widened(&digits[1].values[row][at]); });
    }
    each([&](int v, int64_t) { totals[v] += shares[v] + offsets.rows[row]; });
    if (!sums.first) each([&](int v, int64_t at) { totals[v] += load_lanes<Wide>(sums.data + corner + at, count); });
    if (sums.rounded.data == nullptr) {
      int64_t* to = sums.data + corner;
      each([&](int v, int64_t at) { store_lanes(to + at, totals[v], count); });
    } else {
      float* to = sums.rounded.at(tile.row + row, tile.col).data;
      each([&](int v, int64_t at) { store_lanes(to + at, round_to_floats(totals[v], fit_double), count); });
    }
  }
}

[[gnu::noinline]] void carry_tile(bool fit_double, const Offsets& shared_offsets, const TileSums (&digits)[2],
                                  const IntegerSums& shared_sums, const Block& tile) {
  const Offsets offsets = shared_offsets;  // copies, which the stores cannot alias
  const IntegerSums sums = shared_sums;
  if (tile.cols == kTileCols)
    return carry<kTileCols / kWideLanes>(fit_double, offsets, digits, sums, tile, 0, kWideLanes);
  int64_t col = 0;
  for (; col + kWideLanes <= tile.cols; col += kWideLanes)
    carry<1>(fit_double, offsets, digits, sums, tile, col, kWideLanes);
  if (col < tile.cols) carry<1>(fit_double, offsets, digits, sums, tile, col, tile.cols - col);
}

void multiply(const IntegerPlan& plan, ConstMatrix a, const int32_t* packed, const IntegerSums& sums, BlockShape shape,
              const Lookahead& ahead) {
  const PanelLayout layout(plan, shape.depth);
  const int64_t pairs = divide_up(shape.depth, 2);
  Strip strip;
  TileSums digits[2];
  const auto convert_strip = [&](int64_t row, int rows) {
    strip.weight = 0;
    for (int i = 0; i < rows; ++i) {
      const float* values = a.at(row + i, 0).data;
      convert_row(plan, values, shape.depth, strip.pairs[i], strip.corrections[i]);
      if (plan.b_digits == 1) continue;
      const float weight =
          sum_row(shape.depth, [&](int64_t k, auto lanes) { return magnitude(load(values + k, lanes)); });
      if (weight > strip.weight) strip.weight = weight;
    }
  };
  for_each_tile(a, shape, ahead, convert_strip, [&](int64_t row, auto rows, int64_t col, int64_t cols) {
    prefetch_tile(sums.data, sums.row_stride, row, col);
    prefetch_tile(sums.rounded.data, sums.rounded.row_stride, row, col);
    const int32_t* panel = packed + col * layout.height;
    const auto multiply_by = [&](const int32_t* b, TileSums& out) {
      if (cols > kTileCols - kLanes) return multiply_panel<rows, kTileVectors>(strip, b, pairs, out.values[0]);
      for (int64_t i = 0; i < cols; i += kLanes) multiply_panel<rows, 1>(strip, b + i, pairs, out.values[0] + i);
    };
    Offsets offsets{plan.b_digits, plan.a_offset, panel + layout.column_sums, strip.corrections};
    if (plan.b_digits == 1) {
      multiply_by(panel, digits[0]);
    } else if (fits_32_bits(strip, panel + layout.column_peaks, cols)) {
      multiply_by(panel, digits[0]);
      add_wrapping(offsets, {rows, cols}, digits[0]);
      offsets = {1, 0, offsets.column_sums, kNoOffsets};
    } else {
      multiply_by(panel + layout.digit_size, digits[0]);
      multiply_by(panel + 2 * layout.digit_size, digits[1]);
    }
    carry_tile(plan.sums_fit_double, offsets, digits, sums, {row, col, rows, cols});
  });
}

}  // namespace

constexpr IntegerGemmKernels kIntegerGemm{{kTileRows, kTileCols}, pack, multiply};

}  // namespace pdiff::kernels::PDIFF_ISA

PDIFF_EXPORT_KERNELS(IntegerGemmKernels, kIntegerGemm)
