#include "kernels/simd/panels.h"

namespace pdiff::kernels::PDIFF_ISA {
namespace {

void pack(ConstMatrix b, Extent extent, float* packed) {
  const int64_t height = float_panel_height(extent.rows);
  for_each_square(b, extent, [&](int64_t row, int64_t col, const Square& square) {
    float* to = packed + panel_offset(col, height) + row * kTileCols;
    PDIFF_UNROLL
    for (int i = 0; i < kLanes; ++i) store(to + i * kTileCols, square[i]);
  });
}

/// The sums of a register tile. Where it is `partial`, its one vector covers only `cols` columns.
template <int rows, int vectors, bool partial = false>
class Tile {
 public:
  PDIFF_INLINE Tile(Matrix c, bool first, int64_t cols = kLanes) : c_(c), cols_(cols) {
    PDIFF_UNROLL
    for (int row = 0; row < rows; ++row) {
      PDIFF_UNROLL
      for (int v = 0; v < vectors; ++v) sums_[row][v] = first ? Floats(0.0F) : read(c.at(row, v * kLanes).data);
    }
  }

  PDIFF_INLINE Floats read(const float* from) const { return partial ? load_first(from, cols_) : load(from); }

  /// One step of every chain: `a` points at a column, and `b` holds a row.
  PDIFF_INLINE void add(const float* a, int64_t a_stride, const Floats (&b)[vectors]) {
    PDIFF_UNROLL
    for (int row = 0; row < rows; ++row) {
      const Floats factor(a[row * a_stride]);
      PDIFF_UNROLL
      for (int v = 0; v < vectors; ++v) sums_[row][v] = mul_add(factor, b[v], sums_[row][v]);
    }
  }

  PDIFF_INLINE void write() const {
    PDIFF_UNROLL
    for (int row = 0; row < rows; ++row) {
      PDIFF_UNROLL
      for (int v = 0; v < vectors; ++v) {
        float* to = c_.at(row, v * kLanes).data;
        partial ? store_first(to, sums_[row][v], cols_) : store(to, sums_[row][v]);
      }
    }
  }

 private:
  Floats sums_[rows][vectors];
  Matrix c_;
  int64_t cols_;
};

/// Out of line, so that the loop has the registers to itself.
template <int rows, int vectors, bool partial>
[[gnu::noinline]] void multiply_panel(const float* a, int64_t a_stride, const float* panel, Matrix c, int64_t depth,
                                      bool first, int64_t cols) {
  Tile<rows, vectors, partial> tile(c, first, cols);
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k) {
    Floats b[vectors];
    PDIFF_UNROLL
    for (int v = 0; v < vectors; ++v) b[v] = load(panel + k * kTileCols + v * kLanes);
    tile.add(a + k, a_stride, b);
  }
  tile.write();
}

// A tile's rows of `a` stay in L1 while the panels stream from L2.
void multiply(ConstMatrix a, const float* packed, Matrix c, BlockShape shape, bool first) {
  const int64_t height = float_panel_height(shape.depth);
  RowPrefetcher next_a(a, shape);
  for (int64_t row = 0; row < shape.rows; row += kTileRows) {
    next_a.start(row + kTileRows);
    with_constant_rows(shape.rows - row, [&](auto rows) {
      const float* strip = a.at(row, 0).data;
      int64_t col = 0;
      for (; col + kTileCols <= shape.cols; col += kTileCols) {
        next_a.step();
        PDIFF_UNROLL
        for (int line = 0; line < kTileRows * kTileCols; line += 16) {
          prefetch(c.data, (row + kTileRows + line / kTileCols) * c.row_stride + col + line % kTileCols);
        }
        multiply_panel<rows, kTileVectors, false>(strip, a.row_stride, packed + col * height, c.at(row, col),
                                                  shape.depth, first, kLanes);
      }
      for (; col < shape.cols; col += kLanes) {
        multiply_panel<rows, 1, true>(strip, a.row_stride, packed + panel_offset(col, height), c.at(row, col),
                                      shape.depth, first, at_most(kLanes, shape.cols - col));
      }
    });
  }
}

template <int rows, int vectors, bool partial>
PDIFF_INLINE void multiply_rows(ConstMatrix a, ConstMatrix b, Matrix c, int64_t depth, bool first, int64_t cols) {
  Tile<rows, vectors, partial> tile(c, first, cols);
  for (int64_t k = 0; k < depth; ++k) {
    Floats row[vectors];
    PDIFF_UNROLL
    for (int v = 0; v < vectors; ++v) row[v] = tile.read(b.data + k * b.row_stride + v * kLanes);
    tile.add(a.data + k, a.row_stride, row);
  }
  tile.write();
}

/// Walks along a few rows of `b` at once: as many as the hardware prefetches well.
template <int rows>
void stream_rows(ConstMatrix a, ConstMatrix b, Matrix c, BlockShape shape, bool first) {
  constexpr int64_t kStreams = 8;
  for (int64_t k = 0; k < shape.depth; k += kStreams, first = false) {
    const int64_t depth = at_most(kStreams, shape.depth - k);
    int64_t col = 0;
    for (; col + kTileCols <= shape.cols; col += kTileCols) {
      multiply_rows<rows, kTileVectors, false>(a.at(0, k), b.at(k, col), c.at(0, col), depth, first, kLanes);
    }
    for (; col < shape.cols; col += kLanes) {
      multiply_rows<rows, 1, true>(a.at(0, k), b.at(k, col), c.at(0, col), depth, first,
                                   at_most(kLanes, shape.cols - col));
    }
  }
}

/// Transposes `b` in registers, as each chain has to run along one of its stored rows.
template <int rows>
void stream_columns(ConstMatrix a, ConstMatrix b, Matrix c, BlockShape shape, bool first) {
  for (int64_t col = 0; col < shape.cols; col += kLanes) {
    const int64_t cols = at_most(kLanes, shape.cols - col);
    Tile<rows, 1, true> tile(c.at(0, col), first, cols);
    const float* from = b.at(0, col).data;
    int64_t k = 0;
    for (; k + kLanes <= shape.depth; k += kLanes) {
      Square square;
      load_square(from + k, b.col_stride, cols, kLanes, square);
      transpose_square(square);
      PDIFF_UNROLL
      for (int i = 0; i < kLanes; ++i) tile.add(a.data + k + i, a.row_stride, {square[i]});
    }
    if (k < shape.depth) {
      Square square;
      load_square(from + k, b.col_stride, cols, shape.depth - k, square);
      transpose_square(square);
      for (int i = 0; k + i < shape.depth; ++i) tile.add(a.data + k + i, a.row_stride, {square[i]});
    }
    tile.write();
  }
}

void multiply_unpacked(ConstMatrix a, ConstMatrix b, Matrix c, BlockShape shape, bool first) {
  with_constant_rows(shape.rows, [&](auto rows) {
    b.col_stride == 1 ? stream_rows<rows>(a, b, c, shape, first) : stream_columns<rows>(a, b, c, shape, first);
  });
}

}  // namespace

constexpr FloatGemmKernels kFloatGemm{{kTileRows, kTileCols}, pack, multiply, nullptr, multiply_unpacked};

}  // namespace pdiff::kernels::PDIFF_ISA

PDIFF_EXPORT_KERNELS(FloatGemmKernels, kFloatGemm)
