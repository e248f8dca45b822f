#pragma once

#include "kernels/gemm_kernels.h"
#include "kernels/simd/loops.h"

namespace pdiff::kernels::PDIFF_ISA {

// A tile's sums, one row of `b`, one value of `a` and a product must fit the registers:
// 24 + 4 + 2 of 32, or 12 + 2 + 2 of 16.
inline constexpr int kTileRows = 6;
#if defined(PDIFF_ISA_AVX512) || defined(__aarch64__)
inline constexpr int kTileVectors = 4;
#else
inline constexpr int kTileVectors = 2;
#endif
inline constexpr int kTileCols = kTileVectors * kLanes;

inline constexpr int64_t kCacheLine = 64;
inline constexpr int kLineFloats = kCacheLine / sizeof(float);

PDIFF_INLINE int64_t at_most(int64_t limit, int64_t count) { return count < limit ? count : limit; }

/// Calls `body(std::integral_constant<int, rows>)`, for 1 to kTileRows rows.
template <int limit = kTileRows, class Body>
PDIFF_INLINE void with_constant_rows(int64_t rows, const Body& body) {
  if constexpr (limit > 1) {
    if (rows < limit) return with_constant_rows<limit - 1>(rows, body);
  }
  body(std::integral_constant<int, limit>{});
}

template <class T>
PDIFF_INLINE void prefetch_tile(const T* sums, int64_t row_stride, int64_t row, int64_t col) {
  if (sums == nullptr) return;
  PDIFF_UNROLL
  for (int i = 0; i < kTileRows * kTileCols; i += kCacheLine / sizeof(T)) {
    prefetch(sums, (row + i / kTileCols) * row_stride + col + i % kTileCols);
  }
}

/// Spreads a lookahead over `steps` calls of `step`.
class Prefetcher {
 public:
  PDIFF_INLINE Prefetcher(const Lookahead& ahead, int64_t steps)
      : ahead_(ahead), runs_per_step_(ahead.runs <= steps ? 1 : divide_up(ahead.runs, steps)) {}

  PDIFF_INLINE void step() {
    for (int64_t run = 0; run < runs_per_step_ && ahead_.runs > 0; ++run, --ahead_.runs) {
      for (int64_t i = 0; i < ahead_.length; i += kLineFloats) prefetch(ahead_.base, ahead_.start + i);
      ahead_.start += ahead_.stride;
    }
  }

 private:
  Lookahead ahead_;
  int64_t runs_per_step_;
};

/// Calls `start_strip(row, rows)` for each tile's rows and `visit(row, rows, col, cols)` for each tile, with `rows` as
/// a constant. A strip of `a` stays in L1 while the panels stream from L2.
template <class StartStrip, class Visit>
PDIFF_INLINE void for_each_tile(ConstMatrix a, BlockShape shape, const Lookahead& ahead, const StartStrip& start_strip,
                                const Visit& visit) {
  const int64_t panels = divide_up(shape.cols, kTileCols);
  Prefetcher requested(ahead, divide_up(shape.rows, kTileRows) * panels);
  for (int64_t row = 0; row < shape.rows; row += kTileRows) {
    // The rows of `a` are too short for the hardware to see them coming.
    Prefetcher next_strip({a.data, (row + kTileRows) * a.row_stride, a.row_stride, kTileRows, shape.depth}, panels);
    with_constant_rows(shape.rows - row, [&](auto rows) {
      start_strip(row, rows);
      for (int64_t col = 0; col < shape.cols; col += kTileCols) {
        next_strip.step();
        requested.step();
        visit(row, rows, col, at_most(kTileCols, shape.cols - col));
      }
    });
  }
}

template <int parity>
struct EveryOther {
  static constexpr int lane(int i) { return 2 * i + parity; }
};

using Square = Floats[kLanes];

/// Reads up to kLanes runs of up to kLanes floats, with zeros for the rest.
PDIFF_INLINE void load_square(const float* from, int64_t stride, int64_t runs, int64_t length, Square& square) {
  if (runs >= kLanes && length >= kLanes) {
    PDIFF_UNROLL
    for (int run = 0; run < kLanes; ++run) square[run] = load(from + run * stride);
    return;
  }
  PDIFF_UNROLL
  for (int run = 0; run < kLanes; ++run) {
    square[run] = run < runs ? load_first(from + run * stride, at_most(kLanes, length)) : Floats(0.0F);
  }
}

/// Calls `visit(row, col, rows)` on the squares that cover `b`, in the order in which they lie in memory.
template <class Visit>
PDIFF_INLINE void for_each_square(ConstMatrix b, Extent extent, const Visit& visit) {
  if (b.col_stride == 1) {
    for (int64_t row = 0; row < extent.rows; row += kLanes) {
      for (int64_t col = 0; col < extent.cols; col += kLanes) {
        Square square;
        load_square(b.at(row, col).data, b.row_stride, extent.rows - row, extent.cols - col, square);
        visit(row, col, square);
      }
    }
    return;
  }
  for (int64_t col = 0; col < extent.cols; col += kLanes) {
    for (int64_t row = 0; row < extent.rows; row += kLanes) {
      Square square;
      load_square(b.at(row, col).data, b.col_stride, extent.cols - col, extent.rows - row, square);
      transpose_square(square);
      visit(row, col, square);
    }
  }
}

/// Where column `col` starts among panels of `height` rows.
PDIFF_INLINE int64_t panel_offset(int64_t col, int64_t height) {
  const int64_t within = col & (kTileCols - 1);
  return (col - within) * height + within;
}

}  // namespace pdiff::kernels::PDIFF_ISA
