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

/// ONNX's DynamicQuantizeLinear, over the whole tensor or for each row of the last axis.
struct DynamicCodes {
  Value codes;
  Scaling scaling;
};

DynamicCodes quantize_dynamically(Value x, bool per_row = false);

}  // namespace pdiff::nn
