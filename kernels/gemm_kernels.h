#pragma once

#include <cstdint>

#include "kernels/format.h"
#include "kernels/matrix.h"

// What each ISA provides to multiply one block. `a` has a column stride of 1, and `b` one stride of 1.
// Packed, `b` is a series of panels, each one register tile wide, padded with zeros and stored row by row.
namespace pdiff::kernels {

/// Panels hold a multiple of this many rows, so that packing moves whole squares of any ISA's vectors.
inline constexpr int64_t kPanelDepthStep = 16;

constexpr int64_t divide_up(int64_t count, int64_t step) { return (count + step - 1) / step; }
constexpr int64_t round_up(int64_t count, int64_t step) { return divide_up(count, step) * step; }

struct BlockShape {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
};

/// Runs of floats to fetch into cache bit by bit during a multiplication. They need not exist.
struct Lookahead {
  const float* base = nullptr;
  int64_t start = 0;
  int64_t stride = 0;
  int64_t runs = 0;
  int64_t length = 0;
};

/// Sums start from +0 if `first`, and otherwise go on from what `c` holds.
struct FloatGemmKernels {
  Extent tile;
  void (*pack)(ConstMatrix b, Extent extent, float* packed);
  void (*multiply)(ConstMatrix a, const float* packed, Matrix c, BlockShape shape, bool first, const Lookahead& ahead);
  void (*multiply_unpacked)(ConstMatrix a, ConstMatrix b, Matrix c, BlockShape shape, bool first);
};

/// Reads the panels of `FloatGemmKernels`.
struct NarrowGemmKernels {
  void (*multiply)(const FloatFormat& format, ConstMatrix a, const float* packed, Matrix c, BlockShape shape,
                   bool first);
};

/// How integers become 16-bit factors whose products add up within 32 bits over a block.
struct IntegerPlan {
  static constexpr int64_t kMaxDepth = 512;

  int32_t a_offset = 0;  // subtracted to fit 16 bits, and accounted for afterwards
  int32_t b_offset = 0;
  int b_digits = 1;  // 2 splits `b` into its high and low byte
  int64_t max_depth = kMaxDepth;
  bool sums_fit_double = false;  // whole sums lie within 2^51
};

/// Where the 64-bit sums of a block come from and go. They start from 0 if `first`.
struct IntegerSums {
  int64_t* data = nullptr;
  int64_t row_stride = 0;
  bool first = false;
  Matrix rounded;  // if set, receives the sums instead of `data`
};

/// A row of a panel holds two rows of `b`. One panel follows for each digit, and then a row of column sums.
struct IntegerGemmKernels {
  Extent tile;
  void (*pack)(const IntegerPlan& plan, ConstMatrix b, Extent extent, int32_t* packed);
  void (*multiply)(const IntegerPlan& plan, ConstMatrix a, const int32_t* packed, const IntegerSums& sums,
                   BlockShape shape, const Lookahead& ahead);
};

/// The 32-bit words that one column of a packed block takes.
constexpr int64_t float_panel_height(int64_t depth) { return round_up(depth, kPanelDepthStep); }
constexpr int64_t integer_panel_height(const IntegerPlan& plan, int64_t depth) {
  return plan.b_digits * round_up(depth, kPanelDepthStep) / 2 + 1;
}

}  // namespace pdiff::kernels
