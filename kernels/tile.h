#pragma once

#include <cstdint>

#include "kernels/format.h"
#include "kernels/matrix.h"

// Pointwise and row kernels for a tile that fits in cache, on the calling thread. Fused kernels are chains of them.
// An input's column stride is 1 unless a function says otherwise. The output may be one of the inputs.
namespace pdiff::kernels {

enum class UnaryOp {
  neg,
  abs,
  sign,
  floor,
  ceil,
  round_even,
  sqrt,
  reciprocal,
  exp,
  log,
  sin,
  cos,
  tanh,
  erf,
  relu,
  sigmoid,
  silu,
  softplus,
  gelu,
  gelu_tanh,
};

/// `min` and `max` pass NaN on. Comparisons give 1 or 0.
enum class BinaryOp { add, sub, mul, div, pow, min, max, less, less_equal, equal };

constexpr bool is_arithmetic(BinaryOp op) { return op <= BinaryOp::div; }

enum class ReduceOp { sum, mean, min, max };

/// Takes any strides.
void copy_tile(ConstMatrix x, Matrix y, Extent extent);

/// Adds to `losses`, if given, which threads may share.
void round_tile(const Rounding& rounding, ConstMatrix x, Matrix y, Extent extent, LossCounts* losses = nullptr);

void unary_tile(UnaryOp op, ConstMatrix x, Matrix y, Extent extent);

/// Column strides may be 0.
void binary_tile(BinaryOp op, ConstMatrix a, ConstMatrix b, Matrix y, Extent extent);

/// round(a op b) * scale. With a division, that is a quantizer's round trip.
struct RoundedBinary {
  BinaryOp op{};
  ConstMatrix a;  // column strides may be 0
  ConstMatrix b;
  const Rounding& rounding;
  ConstMatrix scale;  // one per row, if set
  LossCounts* losses = nullptr;
};

/// The bits of the three separate kernels, mostly in one pass.
void round_binary_tile(RoundedBinary work, Matrix y, Extent extent);

/// min(max(x + shift, low), high), as `BinaryOp` defines them. A shift has one value per row.
void clamp_tile(ConstMatrix x, float low, float high, Matrix y, Extent extent, ConstMatrix shift = {});

/// `a` where the condition is nonzero, else `b`. Column strides may be 0.
void select_tile(ConstMatrix condition, ConstMatrix a, ConstMatrix b, Matrix y, Extent extent);

/// One result per row. A sum runs in 16 interleaved lanes that are then added as a tree, on every ISA.
void reduce_tile(ReduceOp op, ConstMatrix x, float* y, Extent extent);

/// Softmax of each row. A row of -inf gives NaN.
void softmax_tile(ConstMatrix x, Matrix y, Extent extent);

}  // namespace pdiff::kernels
