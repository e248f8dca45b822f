#pragma once

#include <cstdint>

#include "kernels/gemm.h"

namespace pdiff::kernels {

/// weigh(Q K) V for each head, a few whole rows of scores at a time. It gives the bits of two `multiply` calls.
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

}  // namespace pdiff::kernels
