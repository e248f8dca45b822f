#pragma once

#include <cstdint>
#include <vector>

#include "runtime/ops/core/op.h"

namespace pdiff::nn {

/// A node attribute, "fp16" or "bf16", that asks for sums of products in that format.
inline constexpr std::string_view kAccumulatorAttribute = "pdiff.accumulator";

/// The sum that the node asks for, where it cannot be exact.
kernels::Summation float_summation(const Node& node);

/// What to multiply and how to add up. The sum is then multiplied by both scales, if there are any.
struct Factors {
  Value a;
  Value b;
  kernels::Summation summation;
  Value a_scale;  // with the rank of `a`, and size 1 along its summed axes
  Value b_scale;
};

/// Dequantized integers whose scales are constant along the summed axes give an exact sum of their codes. Anything else
/// is summed in float32, or in the node's accumulator.
Factors choose_factors(const Node& node, Value a, const std::vector<int64_t>& a_summed, Value b,
                       const std::vector<int64_t>& b_summed);

/// Whether float32 holds every partial sum of `terms` products of an exact summation.
bool fits_float32(const kernels::Summation& summation, int64_t terms);

/// [..., m, k] times [..., k, n], of any numeric type.
Value matrix_product(const Op& op, Value a, Value b);

/// Swaps the last two axes, if there are two and the node sets the flag.
Value transposed_if(const Op& op, std::string_view flag, Value x);

/// Calls `multiply` as NumPy's matmul would: a vector becomes a matrix, and loses that axis again.
Value multiply_promoted(Value a, Value b, FunctionRef<Value(Value, Value)> multiply);

/// `matrix_product` for float64 and integers, which wrap.
Value general_product(Value a, Value b);

}  // namespace pdiff::nn
