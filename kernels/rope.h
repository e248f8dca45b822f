#pragma once

#include <cstdint>
#include <span>

#include "kernels/format.h"

namespace pdiff::kernels {

/// Rotary position embedding of a dense [batches, heads, tokens, head_size] tensor.
struct Rope {
  int64_t heads = 1;
  int64_t tokens = 0;
  int64_t head_size = 0;
  int64_t rotary_size = 0;     // how many leading values of a head turn; 0 means all
  bool interleaved = false;    // pairs are neighbours, rather than half the rotary size apart
  bool tokens_first = false;   // the tensor is [batches, tokens, heads, head_size]
  std::span<const float> cos;  // [table rows, rotary_size / 2]
  std::span<const float> sin;
  std::span<const int64_t> positions;  // the table row of each [batch, token]; if empty, the token's index
  Rounding rounding;                   // applied last, to the whole head
  LossCounts* losses = nullptr;
};

/// Turns each pair (a, b) into (a cos - b sin, a sin + b cos). Threaded; `y` may be `x`.
void rotate(std::span<const float> x, std::span<float> y, const Rope& rope);

}  // namespace pdiff::kernels
