#pragma once

#include <cstdint>
#include <span>

#include "kernels/format.h"

// Threaded, on rows of `width` adjacent floats. `y` has the length of `x` and may be `x`.
namespace pdiff::kernels {

struct NormOptions {
  float epsilon = 1e-5F;
  std::span<const float> scale;  // empty, or one per column
  std::span<const float> shift;  // empty, or one per column
  Rounding rounding;             // applied last
  LossCounts* losses = nullptr;
};

/// y = x / sqrt(mean(x^2) + epsilon) * scale + shift
void rms_norm(std::span<const float> x, std::span<float> y, int64_t width, const NormOptions& options = {});

/// The same after subtracting each row's mean.
void layer_norm(std::span<const float> x, std::span<float> y, int64_t width, const NormOptions& options = {});

}  // namespace pdiff::kernels
