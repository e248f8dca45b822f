#pragma once

#include <cstdint>
#include <span>

#include "kernels/tile.h"

// Threaded, with the bits of the tile kernels. `y` has the length of `x` and may be `x`.
namespace pdiff::kernels {

void apply_unary(UnaryOp op, std::span<const float> x, std::span<float> y);

/// Over rows of `width` adjacent floats.
void softmax(std::span<const float> x, std::span<float> y, int64_t width);

}  // namespace pdiff::kernels
