#pragma once

#include <cstdint>

#include "kernels/patches.h"

namespace pdiff::kernels {

/// One channel, and the bounds of the array around it, all of which may be read.
struct Channel {
  const float* data = nullptr;
  const float* array_begin = nullptr;
  const float* array_end = nullptr;
};

struct WindowKernels {
  /// Convolves one channel with one filter.
  using PlaneFilter = void (*)(const Window& window, Channel x, const float* weights, float* y);

  /// `filter` may read and write up to this many floats past its last result.
  static constexpr int64_t kSlack = 64;

  /// Writes a dense block of the patch matrix.
  void (*gather)(const Window& window, const float* image, Block block, float* patches);
  /// y[i] is the chain of weights[t] * x[offsets[t] + i].
  void (*filter)(const float* x, const int64_t* offsets, const float* weights, int64_t taps, float* y, int64_t count);
  /// A filter that needs no padded copy, for the commonest square windows; otherwise null.
  PlaneFilter (*plane_filter)(const Window& window);
};

}  // namespace pdiff::kernels
