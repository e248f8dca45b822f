#include <numeric>

#include "kernels/simd/panels.h"
#include "kernels/simd/rounders.h"
#include "kernels/tile.h"

namespace pdiff::kernels::PDIFF_ISA {
namespace {

/// Rounds the vectors of `b` that pass through it.
template <class Rounder>
struct Reading {
  Rounder rounder;
  Tally tally;

  template <int count>
  PDIFF_INLINE void operator()(Floats (&vectors)[count]) {
    // Four at a time, or they and their results would not fit the registers.
    constexpr int kAtOnce = std::gcd(count, 4);
    PDIFF_UNROLL
    for (int first = 0; first < count; first += kAtOnce) {
      Floats some[kAtOnce];
      PDIFF_UNROLL
      for (int i = 0; i < kAtOnce; ++i) some[i] = vectors[first + i];
      round_vectors(rounder, some, some, tally);
      PDIFF_UNROLL
      for (int i = 0; i < kAtOnce; ++i) vectors[first + i] = some[i];
    }
  }
};

constexpr auto kAsStored = [](const auto& /*vectors*/) {};

template <class Use>
void with_reading(const OperandRounding& rounding, const Use& use) {
  with_float_rounder(rounding.rounding, [&]<class Rounder>(const Rounder& rounder) {
    Reading<Rounder> reading{rounder, Tally(rounding.losses)};
    use(reading);
    reading.tally.report();
  });
}

template <class Read>
PDIFF_KERNEL void pack_squares(ConstMatrix b, Extent extent, float* packed, Read& read) {
  const int64_t height = float_panel_height(extent.rows);
  for_each_square(b, extent, [&](int64_t row, int64_t col, Square& square) {
    read(square);
    float* to = packed + panel_offset(col, height) + row * kTileCols;
    PDIFF_UNROLL
    for (int i = 0; i < kLanes; ++i) store(to + i * kTileCols, square[i]);
  });
}

void pack(ConstMatrix b, const OperandRounding& rounding, Extent extent, float* packed) {
  if (!rounding) return pack_squares(b, extent, packed, kAsStored);
  with_reading(rounding, [&](auto& read) { pack_squares(b, extent, packed, read); });
}

/// The sums of a register tile.
template <int rows, int vectors>
class Tile {
 public:
  PDIFF_INLINE Tile(Matrix c, bool first) : c_(c) {
    PDIFF_UNROLL
    for (int row = 0; row < rows; ++row) {
      PDIFF_UNROLL
      for (int v = 0; v < vectors; ++v) sums_[row][v] = first ? Floats(0.0F) : load(c.at(row, v * kLanes).data);
    }
  }

  /// One step of every chain: `a` points at a column, and `b` holds a row.
  PDIFF_INLINE void add(const float* a, int64_t a_stride, const Floats (&b)[vectors]) {
    PDIFF_UNROLL
    for (int row = 0; row < rows; ++row) {
      const Floats factor(a[row * a_stride]);
      PDIFF_UNROLL
      for (int v = 0; v < vectors; ++v) sums_[row][v] = mul_add(factor, b[v], sums_[row][v]);
    }
  }

  PDIFF_INLINE void add_earlier_sums() {
    PDIFF_UNROLL
    for (int row = 0; row < rows; ++row) {
      PDIFF_UNROLL
      for (int v = 0; v < vectors; ++v) sums_[row][v] += load(c_.at(row, v * kLanes).data);
    }
  }

  PDIFF_INLINE void write() const {
    PDIFF_UNROLL
    for (int row = 0; row < rows; ++row) {
      PDIFF_UNROLL
      for (int v = 0; v < vectors; ++v) store(c_.at(row, v * kLanes).data, sums_[row][v]);
    }
  }

 private:
  Floats sums_[rows][vectors];
  Matrix c_;
};

/// Calls `compute(tile)` on a tile-wide copy of the narrower `extent` of `c`, and copies the results back.
template <class Compute>
PDIFF_INLINE void on_padded_tile(Matrix c, Extent extent, bool first, const Compute& compute) {
  alignas(kCacheLine) float values[kTileRows * kTileCols];
  const Matrix tile{values, kTileCols};
  const auto for_each_vector = [&](const auto& copy) {
    for (int64_t col = 0; col < extent.cols; col += kLanes) {
      for (int64_t row = 0; row < extent.rows; ++row) {
        copy(c.at(row, col).data, tile.at(row, col).data, at_most(kLanes, extent.cols - col));
      }
    }
  };
  if (!first) for_each_vector([](float* from, float* to, int64_t count) { store(to, load_first(from, count)); });
  compute(tile);
  for_each_vector([](float* to, float* from, int64_t count) { store_first(to, load(from), count); });
}

/// Out of line, so that the loop has the registers to itself.
template <int rows, int vectors>
[[gnu::noinline]] void multiply_panel(const float* a, int64_t a_stride, const float* panel, Matrix c, int64_t depth,
                                      bool first) {
  Tile<rows, vectors> tile(c, true);
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k) {
    Floats b[vectors];
    PDIFF_UNROLL
    for (int v = 0; v < vectors; ++v) b[v] = load(panel + k * kTileCols + v * kLanes);
    tile.add(a + k, a_stride, b);
  }
  if (!first) tile.add_earlier_sums();
  tile.write();
}

void multiply(ConstMatrix a, const OperandRounding& rounding, const float* packed, Matrix c, BlockShape shape,
              bool first, const Lookahead& ahead) {
  const int64_t height = float_panel_height(shape.depth);
  alignas(kCacheLine) float rounded[kTileRows * Summation::kChainLength];
  ConstMatrix strip;
  const auto start_strip = [&](int64_t row, int rows) {
    strip = a.at(row, 0);
    if (!rounding) return;
    const Matrix copy{rounded, height};
    round_tile(rounding.rounding, strip, copy, {rows, shape.depth}, rounding.losses);
    strip = copy;
  };
  const auto multiply_tile = [&](int64_t row, auto rows, int64_t col, int64_t cols) {
    const float* panel = packed + col * height;
    const auto compute = [&](Matrix tile) {
      if (cols > kTileCols - kLanes) {
        return multiply_panel<rows, kTileVectors>(strip.data, strip.row_stride, panel, tile, shape.depth, first);
      }
      for (int64_t i = 0; i < cols; i += kLanes) {
        multiply_panel<rows, 1>(strip.data, strip.row_stride, panel + i, tile.at(0, i), shape.depth, first);
      }
    };
    prefetch_tile(c.data, c.row_stride, row + kTileRows, col);
    cols % kLanes == 0 ? compute(c.at(row, col)) : on_padded_tile(c.at(row, col), {rows, cols}, first, compute);
  };
  for_each_tile(a, shape, ahead, start_strip, multiply_tile);
}

/// A tile from the rows of `b`, whose vectors `fetch` loads.
template <int rows, int vectors, class Fetch, class Read>
PDIFF_INLINE void multiply_rows(ConstMatrix a, ConstMatrix b, Matrix c, int64_t depth, bool first, const Fetch& fetch,
                                Read& read) {
  Tile<rows, vectors> tile(c, first);
  for (int64_t k = 0; k < depth; ++k) {
    Floats row[vectors];
    PDIFF_UNROLL
    for (int v = 0; v < vectors; ++v) row[v] = fetch(b.data + k * b.row_stride + v * kLanes);
    read(row);
    tile.add(a.data + k, a.row_stride, row);
  }
  tile.write();
}

template <int rows, class Read>
PDIFF_KERNEL void stream_rows(ConstMatrix a, ConstMatrix b, Matrix c, BlockShape shape, bool first, Read& read) {
  // As many rows of `b` at once as the hardware prefetches well.
  constexpr int64_t kStreams = 8;
  const int64_t whole_tiles = shape.cols / kTileCols * kTileCols;
  const auto fetch_ahead = [&](const float* from) {
    prefetch(from, kStreams * b.row_stride);
    return load(from);
  };
  for (int64_t k = 0; k < shape.depth; k += kStreams) {
    for (int64_t col = 0; col < whole_tiles; col += kTileCols) {
      multiply_rows<rows, kTileVectors>(a.at(0, k), b.at(k, col), c.at(0, col), at_most(kStreams, shape.depth - k),
                                        first && k == 0, fetch_ahead, read);
    }
  }
  for (int64_t col = whole_tiles; col < shape.cols; col += kLanes) {
    const int64_t cols = at_most(kLanes, shape.cols - col);
    const auto fetch_some = [&](const float* from) { return load_first(from, cols); };
    on_padded_tile(c.at(0, col), {rows, cols}, first, [&](Matrix tile) {
      multiply_rows<rows, 1>(a, b.at(0, col), tile, shape.depth, first, fetch_some, read);
    });
  }
}

/// A tile from up to kLanes columns of `b`, transposed in registers, as each chain runs along one of them.
template <int rows, class Read>
PDIFF_KERNEL void multiply_columns(ConstMatrix a, ConstMatrix b, Matrix c, int64_t depth, int64_t cols, bool first,
                                   Read& read) {
  Tile<rows, 1> tile(c, first);
  const auto fetch = [&](int64_t k, int64_t length, Square& square) {
    load_square(b.data + k, b.col_stride, cols, length, square);
    read(square);
    transpose_square(square);
  };
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) {
    PDIFF_UNROLL
    for (int col = 0; col < kLanes; ++col) prefetch(b.data, (kLanes + col) * b.col_stride + k);
    Square square;
    fetch(k, kLanes, square);
    PDIFF_UNROLL
    for (int i = 0; i < kLanes; ++i) tile.add(a.data + k + i, a.row_stride, {square[i]});
  }
  if (k < depth) {
    Square square;
    fetch(k, depth - k, square);
    for (int i = 0; k + i < depth; ++i) tile.add(a.data + k + i, a.row_stride, {square[i]});
  }
  tile.write();
}

template <int rows, class Read>
void stream(ConstMatrix a, ConstMatrix b, Matrix c, BlockShape shape, bool first, Read& read) {
  if (b.col_stride == 1) return stream_rows<rows>(a, b, c, shape, first, read);
  for (int64_t col = 0; col < shape.cols; col += kLanes) {
    const int64_t cols = at_most(kLanes, shape.cols - col);
    const auto compute = [&](Matrix tile) {
      multiply_columns<rows>(a, b.at(0, col), tile, shape.depth, cols, first, read);
    };
    cols == kLanes ? compute(c.at(0, col)) : on_padded_tile(c.at(0, col), {rows, cols}, first, compute);
  }
}

void multiply_unpacked(ConstMatrix a, ConstMatrix b, const OperandRounding& rounding, Matrix c, BlockShape shape,
                       bool first) {
  if (rounding) return with_reading(rounding, [&](auto& read) { stream<1>(a, b, c, shape, first, read); });
  for (int64_t row = 0; row < shape.rows; row += kTileRows) {
    with_constant_rows(shape.rows - row,
                       [&](auto rows) { stream<rows>(a.at(row, 0), b, c.at(row, 0), shape, first, kAsStored); });
  }
}

}  // namespace

constexpr FloatGemmKernels kFloatGemm{{kTileRows, kTileCols}, pack, multiply, multiply_unpacked};

}  // namespace pdiff::kernels::PDIFF_ISA

PDIFF_EXPORT_KERNELS(FloatGemmKernels, kFloatGemm)
