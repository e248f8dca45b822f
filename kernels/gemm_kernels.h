#pragma once

#include <cstdint>

#include "kernels/counts.h"
#include "kernels/gemm.h"

// What each ISA provides to multiply one block. `a` has a column stride of 1, and `b` one stride of 1.
// Packed, `b` is a series of panels, each one register tile wide, padded with zeros and stored row by row.
namespace pdiff::kernels {

/// Panels hold a multiple of this many rows, so that packing moves whole squares of any ISA's vectors.
inline constexpr int64_t kPanelDepthStep = 16;

/// The most rows of `b` that are packed at once.
inline constexpr int64_t kMaxBlockDepth = 512;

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

/// `b` is rounded to float formats only.
struct FloatGemmKernels {
  Extent tile;
  void (*pack)(ConstMatrix b, const OperandRounding& rounding, Extent extent, float* packed);
  /// Chains start from +0. They are added to `c`, unless they are the `first`.
  void (*multiply)(ConstMatrix a, const OperandRounding& rounding, const float* packed, Matrix c, BlockShape shape,
                   bool first, const Lookahead& ahead);
  /// Chains start from +0 if `first`, and otherwise go on from `c`. With a rounding, `a` has one row.
  void (*multiply_unpacked)(ConstMatrix a, ConstMatrix b, const OperandRounding& rounding, Matrix c, BlockShape shape,
                            bool first);
};

/// Reads the panels of `FloatGemmKernels`. Chains start from +0 if `first`, and otherwise go on from `c`.
struct NarrowGemmKernels {
  void (*multiply)(const FloatFormat& format, ConstMatrix a, const float* packed, Matrix c, BlockShape shape,
                   bool first);
};

/// How integers become 16-bit factors whose products add up within 32 bits over a block.
struct IntegerPlan {
  int32_t a_offset = 0;  // subtracted to fit 16 bits, and accounted for afterwards
  int32_t b_offset = 0;
  int b_digits = 1;  // 2 splits `b` into its high and low byte
  int64_t max_depth = kMaxBlockDepth;
  bool sums_fit_double = false;  // whole sums lie within 2^51
};

/// Where the 64-bit sums of a block come from and go. They start from 0 if `first`.
struct IntegerSums {
  int64_t* data = nullptr;
  int64_t row_stride = 0;
  bool first = false;
  Matrix rounded;  // if set, receives the sums instead of `data`
};

/// A row of a panel holds two rows of `b`. `b` whole comes first, then its two digits if it is split, and then a row of
/// each column's sum and one of its largest magnitude.
struct IntegerGemmKernels {
  Extent tile;
  void (*pack)(const IntegerPlan& plan, ConstMatrix b, Extent extent, int32_t* packed);
  void (*multiply)(const IntegerPlan& plan, ConstMatrix a, const int32_t* packed, const IntegerSums& sums,
                   BlockShape shape, const Lookahead& ahead);
};

/// The 32-bit words that one column of a packed block takes.
constexpr int64_t float_panel_height(int64_t depth) { return round_up(depth, kPanelDepthStep); }
constexpr int64_t integer_panel_height(const IntegerPlan& plan, int64_t depth) {
  return (plan.b_digits == 2 ? 3 : 1) * round_up(depth, kPanelDepthStep) / 2 + 2;
}

}  // namespace pdiff::kernels
