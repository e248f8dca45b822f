#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "kernels/format.h"
#include "kernels/parallel.h"
#include "kernels/tile.h"

// What the threaded kernels on spans share.
namespace pdiff::kernels {

/// Elements that take a few microseconds in the cheapest kernels, which is what waking a thread costs.
inline constexpr int64_t kSpanGrain = 1 << 15;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

inline int64_t common_length(size_t input, size_t output) {
  require(input == output, "the spans differ in length");
  return static_cast<int64_t>(input);
}

inline int64_t row_count(int64_t length, int64_t width) {
  require(length == 0 || (width > 0 && length % width == 0), "the span does not hold whole rows");
  return length == 0 ? 0 : length / width;
}

/// Calls `body(begin, end)` on ranges of rows.
template <class Body>
void parallel_rows(int64_t rows, int64_t width, const Body& body) {
  parallel_for(rows, std::max<int64_t>(kSpanGrain / std::max<int64_t>(width, 1), 1), body);
}

/// The same on ranges of elements, which split between cache lines.
template <class Body>
void parallel_elements(int64_t length, const Body& body) {
  constexpr int64_t kLine = 64;
  parallel_rows((length + kLine - 1) / kLine, kLine,
                [&](int64_t begin, int64_t end) { body(begin * kLine, std::min(end * kLine, length)); });
}

/// Calls `fill(begin, end)` to write rows of the dense matrix `y`, and rounds them while they are in the L1 cache.
template <class Fill>
void fill_and_round(float* y, Extent extent, const Rounding& rounding, LossCounts* losses, const Fill& fill) {
  constexpr int64_t kTile = 2048;
  parallel_rows(extent.rows, extent.cols, [&](int64_t begin, int64_t end) {
    if (rounding.kind == Rounding::Kind::none) return fill(begin, end);
    const int64_t step = std::max<int64_t>(kTile / extent.cols, 1);
    for (int64_t row = begin; row < end; row += step) {
      const Extent tile{std::min(step, end - row), extent.cols};
      const Matrix values{y + row * extent.cols, extent.cols};
      fill(row, row + tile.rows);
      round_tile(rounding, values, values, tile, losses);
    }
  });
}

}  // namespace pdiff::kernels
