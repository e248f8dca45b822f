#pragma once

#include <cstdint>

#include "kernels/norm.h"
#include "kernels/rope.h"
#include "kernels/tile.h"

namespace pdiff::kernels {

/// Float32 sums and extremes of a block, which can be trusted only if nothing overflowed, underflowed or was NaN.
struct BlockDrift {
  float reference_energy;
  float candidate_energy;
  float error_energy;
  float dot_product;
  float max_abs_error;
  float reference_min;
  float reference_max;
  float candidate_min;
  float candidate_max;
};

/// Each ISA's single-threaded loops that work along rows.
struct RowKernels {
  void (*reduce)(ReduceOp, const ConstMatrix& x, float* y, Extent);
  void (*softmax)(const ConstMatrix& x, Matrix y, Extent);
  /// Dense rows, without the rounding.
  void (*normalize)(const NormOptions&, bool centre, const float* x, float* y, Extent);
  /// Heads [begin, end) of the tensors that start at `x` and `y`, without the rounding. `rotary_size` is not 0.
  void (*rotate)(const Rope&, const float* x, float* y, int64_t begin, int64_t end);
  BlockDrift (*measure_block)(const float* reference, const float* candidate, int64_t count);
};

}  // namespace pdiff::kernels
