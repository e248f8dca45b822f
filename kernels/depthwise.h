#pragma once

#include <cstdint>

#include "kernels/gemm.h"
#include "kernels/patches.h"

namespace pdiff::kernels {

/// A convolution in which each filter reads one channel: filter `f` reads channel `f / multiplier`.
struct DepthwiseConvolution {
  int64_t images = 1;
  int64_t channels = 0;
  int64_t multiplier = 1;
  Window window;
  const float* input = nullptr;    // [images, channels, window.inputs()]
  const float* filters = nullptr;  // [channels * multiplier, window.taps()]
};

/// Writes a dense [images, channels * multiplier, window.outputs()] result, each one chain of fused multiply-adds over
/// the taps. The epilogue sees the image as the batch, filters as rows and outputs as columns.
void convolve_depthwise(const DepthwiseConvolution& convolution, float* output, BlockSink epilogue = {});

}  // namespace pdiff::kernels
