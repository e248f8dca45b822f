#pragma once

#include <cstdint>

#include "kernels/tile.h"

namespace pdiff::kernels {

/// Each ISA's loops behind tile.h. Operands go by reference, since a ConstMatrix is too large for registers.
struct PointwiseKernels {
  void (*unary)(UnaryOp, const ConstMatrix& x, Matrix y, Extent);
  void (*binary)(BinaryOp, const ConstMatrix& a, const ConstMatrix& b, Matrix y, Extent);
  void (*select)(const ConstMatrix& condition, const ConstMatrix& a, const ConstMatrix& b, Matrix y, Extent);
  void (*clamp)(const ConstMatrix& x, const ConstMatrix& shift, float low, float high, Matrix y, Extent);
  void (*copy)(const ConstMatrix& x, Matrix y, Extent);
};

struct RoundedArithmeticKernels {
  /// `a` has a column stride of 1, and there is a rounding and a scale.
  void (*round_binary)(const RoundedBinary&, Matrix y, Extent);
};

}  // namespace pdiff::kernels
