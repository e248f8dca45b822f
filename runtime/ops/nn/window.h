#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/function_ref.h"
#include "kernels/patches.h"
#include "runtime/ops/core/op.h"

namespace pdiff::nn {

/// A window as a node's strides, dilations, pads and auto_pad describe it.
struct Sliding {
  kernels::Window window;
  std::array<int64_t, 3> end_pads{};
  Shape input;  // the spatial sizes
  Shape output;
};

/// The spatial sizes of a [batch, channels, ...] tensor: one to three.
Shape spatial_dims(Value x);

Sliding sliding_window(const Node& node, const Shape& input, const Shape& kernel);

/// The window whose transpose turns `output` into the larger `Sliding::input`, as in ConvTranspose.
Sliding transposed_window(const Node& node, const Shape& output, const Shape& kernel);

/// Adjacent outputs whose `tap` lies inside the channel. Their inputs are the last axis's stride apart.
struct Run {
  int64_t tap = 0;
  int64_t output = 0;
  int64_t input = 0;
  int64_t count = 0;
};

/// Visits every run of one channel. Each output meets its taps in order.
void for_each_run(const kernels::Window& window, FunctionRef<void(const Run&)> visit);

/// The outputs of one channel whose tap lies inside it, as rectangles of their last two axes.
struct TapRectangle {
  int64_t output = 0;
  int64_t input = 0;
  kernels::Extent extent;
};

std::vector<TapRectangle> tap_rectangles(const kernels::Window& window);

/// Calls `body` for each of `count` channels, on all threads.
void for_each_channel(int64_t count, int64_t work_per_channel, FunctionRef<void(int64_t)> body);

/// Adds patches, as [batch, channels, taps, outputs] in any shape, back into images. Float32, float64 or int64.
Value add_patches(Value patches, int64_t batch, int64_t channels, const Sliding& sliding);

}  // namespace pdiff::nn
