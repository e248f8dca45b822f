#pragma once

#include <cstdint>

#include "kernels/matrix.h"
#include "kernels/rounding.h"

namespace pdiff::kernels {

/// Each ISA's single-threaded loops behind rounding.h and round_tile.
struct RoundingKernels {
  void (*round)(const Rounding&, const float* x, int64_t x_stride, Matrix y, Extent, LossCounts*);
  /// Elements [begin, end) of the tensors that start at `x` and `y`.
  void (*quantize_dequantize)(const Quantization&, const float* x, float* y, int64_t begin, int64_t end, LossCounts*);
  void (*encode8)(const Rounding&, const float* x, uint8_t* codes, int64_t count);
  void (*encode16)(const Rounding&, const float* x, uint16_t* codes, int64_t count);
  void (*decode8)(const FloatFormat&, const uint8_t* codes, float* y, int64_t count);
  void (*decode16)(const FloatFormat&, const uint16_t* codes, float* y, int64_t count);
};

}  // namespace pdiff::kernels
