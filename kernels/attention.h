#pragma once

#include <cstdint>
#include <optional>

#include "kernels/gemm.h"

namespace pdiff::kernels {

/// weigh(Q K) V for each head, a few whole rows of scores at a time. It gives the bits of two `multiply` calls.
/// The callbacks run on several threads at once. An operand must last until its thread asks for the next head's.
struct ChainedProduct {
  using Operand = FunctionRef<ConstMatrix(int64_t head)>;

  int64_t heads = 1;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;
  Operand q;  // queries x depth
  Operand k;  // depth x keys
  Operand v;  // keys x value_depth
  Summation score_summation;
  Summation value_summation;
  BlockSink weigh;  // turns whole rows of scores into weights, in place
};

/// Fills rows [begin, end) of the dense [heads * queries, value_depth] matrix that starts at `out`.
void multiply_chained(const ChainedProduct& product, int64_t begin, int64_t end, float* out);

struct AttentionShape {
  int64_t batches = 1;
  int64_t heads = 1;
  int64_t kv_heads = 1;  // each serves `heads / kv_heads` adjacent heads
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;
};

/// A [batches, heads, queries, keys] array whose keys are adjacent. A stride of 0 repeats it along that axis.
struct AttentionMask {
  const float* additive = nullptr;  // added to the scaled scores
  const bool* visible = nullptr;    // false hides a key
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t query_stride = 0;
};

struct AttentionOptions {
  std::optional<float> scale;  // 1 / sqrt(depth) unless given
  AttentionMask mask;
  bool causal = false;  // query `i` sees the keys up to `past_keys + i`
  int64_t past_keys = 0;
};

/// softmax(scale Q K^T + mask) V over dense [batches, heads, tokens, depth] arrays. A query that sees no key gives
/// zeros.
void attention(const AttentionShape& shape, const float* q, const float* k, const float* v, float* out,
               const AttentionOptions& options = {});

}  // namespace pdiff::kernels
