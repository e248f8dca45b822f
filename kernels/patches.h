#pragma once

#include <array>
#include <cstdint>

#include "kernels/matrix.h"

namespace pdiff::kernels {

/// Tap `t` of output `o` reads input `o * stride + t * dilation - pad`, or zero where that lies outside the input.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
};

/// How a filter slides over one dense channel. With fewer than three axes, the leading ones keep their defaults.
struct Window {
  std::array<WindowAxis, 3> axes;

  int64_t inputs() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t outputs() const { return axes[0].output * axes[1].output * axes[2].output; }
  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
};

/// A block of the [channels * taps, outputs] matrix that makes a convolution a product, as a `BlockSource` returns it.
/// `image` holds the channels one after another. A pointwise window copies nothing.
ConstMatrix gather_patches(const Window& window, const float* image, Block block, float* scratch);

}  // namespace pdiff::kernels
