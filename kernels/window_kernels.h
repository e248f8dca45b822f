#pragma once

#include <cstdint>

#include "kernels/patches.h"

namespace pdiff::kernels {

struct WindowKernels {
  /// `filter` may read and write up to this many floats past its last result.
  static constexpr int64_t kSlack = 64;

  /// Writes a dense block of the patch matrix.
  void (*gather)(const Window& window, const float* image, Block block, float* patches);
  /// y[i] is the chain of weights[t] * x[offsets[t] + i].
  void (*filter)(const float* x, const int64_t* offsets, const float* weights, int64_t taps, float* y, int64_t count);
};

}  // namespace pdiff::kernels
