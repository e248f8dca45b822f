#pragma once

#include <cstdint>

#include "runtime/ops/core/op.h"

namespace pdiff::nn {

/// A scale and a zero point, which may be absent. Both broadcast to the tensor that they describe.
struct Scaling {
  Value scale;
  Value zero_point;
};

/// A one-element tensor as a scalar. An absent value stays absent.
Value per_tensor(Value x, std::string_view what);
/// The same, or else a vector laid along `axis` of `x`.
Value per_tensor_or_axis(Value parameter, Value x, int64_t axis, std::string_view what);
/// Repeats each parameter for the elements of its block along `axis` of `x`.
Value per_block(const Op& op, Value parameter, Value x, int64_t axis, int64_t block);
/// The scale at input `index` and the zero point after it.
Scaling tensor_scaling(const Op& op, size_t index);

/// Integers of up to 16 bits as float32, less their zero point.
struct Centered {
  Value codes;
  kernels::IntegerRange range;
};

/// The range allows for any zero point, which may therefore be computed at run time.
Centered center(Value x, Value zero_point);

/// Rounds values that are already divided by their scale to codes of an integer type.
Value to_codes(Value scaled, Value zero_point, DType dtype);
Value quantize(Value x, const Scaling& scaling, DType dtype);
/// For integers, and for narrow floats as float32.
Value dequantize(Value x, const Scaling& scaling);

/// The exact sums of an integer matrix product, as float32 or int64. A vector of zero points has a value for each
/// row of `a`, or each column of `b`.
Value integer_product(Value a, Value a_zero_point, Value b, Value b_zero_point, DType result);
/// Those sums, scaled once, and divided by `output_scale` if there is one.
Value scaled_product(Value a, const Scaling& a_scaling, Value b, const Scaling& b_scaling, Value output_scale = {});

/// ONNX's DynamicQuantizeLinear.
struct DynamicCodes {
  Value codes;
  Scaling scaling;
};

DynamicCodes quantize_dynamically(Value x);

}  // namespace pdiff::nn
