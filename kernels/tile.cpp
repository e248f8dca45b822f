#include "kernels/tile.h"

#include <utility>

#include "kernels/dispatch.h"
#include "kernels/pointwise_kernels.h"
#include "kernels/rounding_kernels.h"
#include "kernels/row_kernels.h"

namespace pdiff::kernels {
namespace {

/// Makes the tile one long row if each row of every operand starts where the one before it ended.
template <class... Operands>
Extent join_rows(Extent extent, Matrix y, const Operands&... operands) {
  if (y.row_stride != extent.cols) return extent;
  const bool adjacent = ((operands.row_stride == operands.col_stride * extent.cols) && ...);
  return adjacent ? Extent{1, extent.rows * extent.cols} : extent;
}

/// In a single column, the column stride is free to be the one that lets `join_rows` succeed.
ConstMatrix along_column(ConstMatrix x, Extent extent) {
  if (extent.cols == 1) x.col_stride = x.row_stride == 0 ? 0 : 1;
  return x;
}

}  // namespace

void copy_tile(ConstMatrix x, Matrix y, Extent extent) {
  if (extent.cols == 1) x.col_stride = x.row_stride;
  active_kernels<PointwiseKernels>().copy(x, y, join_rows(extent, y, x));
}

void round_tile(const Rounding& rounding, ConstMatrix x, Matrix y, Extent extent, LossCounts* losses) {
  x.col_stride = 1;
  active_kernels<RoundingKernels>().round(rounding, x.data, x.row_stride, y, join_rows(extent, y, x), losses);
}

void unary_tile(UnaryOp op, ConstMatrix x, Matrix y, Extent extent) {
  x.col_stride = 1;
  active_kernels<PointwiseKernels>().unary(op, x, y, join_rows(extent, y, x));
}

void binary_tile(BinaryOp op, ConstMatrix a, ConstMatrix b, Matrix y, Extent extent) {
  a = along_column(a, extent);
  b = along_column(b, extent);
  active_kernels<PointwiseKernels>().binary(op, a, b, y, join_rows(extent, y, a, b));
}

void round_binary_tile(RoundedBinary work, Matrix y, Extent extent) {
  static constexpr float kOne = 1;
  const bool is_scaled = work.scale.data != nullptr;
  work.scale = is_scaled ? ConstMatrix{work.scale.data, work.scale.row_stride, 0} : ConstMatrix{&kOne, 0, 0};
  if (work.a.col_stride == 0 && (work.op == BinaryOp::add || work.op == BinaryOp::mul)) std::swap(work.a, work.b);
  if (is_arithmetic(work.op) && work.a.col_stride == 1 && work.rounding.kind != Rounding::Kind::none) {
    extent = join_rows(extent, y, work.a, work.b, work.scale);
    return active_kernels<RoundedArithmeticKernels>().round_binary(work, y, extent);
  }
  binary_tile(work.op, work.a, work.b, y, extent);
  round_tile(work.rounding, y, y, extent, work.losses);
  if (is_scaled) binary_tile(BinaryOp::mul, y, work.scale, y, extent);
}

void clamp_tile(ConstMatrix x, float low, float high, Matrix y, Extent extent, ConstMatrix shift) {
  static constexpr float kNoShift = -0.0F;  // which keeps the sign of a zero
  x.col_stride = 1;
  shift = shift.data != nullptr ? ConstMatrix{shift.data, shift.row_stride, 0} : ConstMatrix{&kNoShift, 0, 0};
  active_kernels<PointwiseKernels>().clamp(x, shift, low, high, y, join_rows(extent, y, x, shift));
}

void select_tile(ConstMatrix condition, ConstMatrix a, ConstMatrix b, Matrix y, Extent extent) {
  active_kernels<PointwiseKernels>().select(condition, a, b, y, join_rows(extent, y, condition, a, b));
}

void reduce_tile(ReduceOp op, ConstMatrix x, float* y, Extent extent) {
  active_kernels<RowKernels>().reduce(op, x, y, extent);
}

void softmax_tile(ConstMatrix x, Matrix y, Extent extent) { active_kernels<RowKernels>().softmax(x, y, extent); }

}  // namespace pdiff::kernels
