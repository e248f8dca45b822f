#include "kernels/simd/panels.h"
#include "kernels/simd/rounders.h"

namespace pdiff::kernels::PDIFF_ISA {
namespace {

/// One vector of columns. A tile that is short of rows repeats its last one.
template <class Rounder>
PDIFF_INLINE void multiply_tile(const Rounder& round, ConstMatrix a, const float* panel, Matrix c, BlockShape shape,
                                bool first) {
  const float* rows[kTileRows];
  Floats sums[kTileRows];
  PDIFF_UNROLL
  for (int i = 0; i < kTileRows; ++i) {
    const int64_t row = at_most(shape.rows - 1, i);
    rows[i] = a.at(row, 0).data;
    sums[i] = first ? Floats(0.0F) : load_first(c.at(row, 0).data, shape.cols);
  }
  NoTally ignored;
  for (int64_t k = 0; k < shape.depth; ++k) {
    const Floats b = load(panel + k * kTileCols);
    PDIFF_UNROLL
    for (int i = 0; i < kTileRows; ++i) {
      const Floats sum = mul_add(Floats(rows[i][k]), b, sums[i]);
      sums[i] = round_vector(round, sum, sum, ignored);
    }
  }
  float results[kTileRows][kLanes];
  PDIFF_UNROLL
  for (int i = 0; i < kTileRows; ++i) store(results[i], sums[i]);
  for (int64_t row = 0; row < shape.rows; ++row) store_first(c.at(row, 0).data, load(results[row]), shape.cols);
}

void multiply(const FloatFormat& format, ConstMatrix a, const float* packed, Matrix c, BlockShape shape, bool first) {
  const int64_t height = float_panel_height(shape.depth);
  with_float_rounder(Rounding::to(format), [&](const auto& round) {
    for (int64_t row = 0; row < shape.rows; row += kTileRows) {
      for (int64_t col = 0; col < shape.cols; col += kLanes) {
        multiply_tile(round, a.at(row, 0), packed + panel_offset(col, height), c.at(row, col),
                      {at_most(kTileRows, shape.rows - row), at_most(kLanes, shape.cols - col), shape.depth}, first);
      }
    }
  });
}

}  // namespace

constexpr NarrowGemmKernels kNarrowGemm{multiply};

}  // namespace pdiff::kernels::PDIFF_ISA

PDIFF_EXPORT_KERNELS(NarrowGemmKernels, kNarrowGemm)
