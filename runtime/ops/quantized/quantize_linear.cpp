#include <algorithm>

#include "runtime/ops/nn/support.h"
#include "runtime/ops/quantized/codes.h"

namespace pdiff::nn {
namespace {

DType quantized_type(const Node& node, std::span<const DType> inputs, size_t output) {
  const DType zero_point = like_input<2>(node, inputs, output);
  return zero_point != DType::undefined ? zero_point : type_attribute(node, "output_dtype", DType::u8);
}

DType dequantized_type(const Node& node, std::span<const DType> inputs, size_t output) {
  const DType scale = like_input<1>(node, inputs, output);
  return type_attribute(node, "output_dtype", scale == DType::f8e8m0 ? DType::f32 : scale);
}

/// Lines the scale and the zero point up with `x`, then applies a pointwise function of the three.
Value with_scaling(const Op& op, Value x, FunctionRef<Value(Value, const Scaling&)> apply) {
  const Value scale = prim::widen(op.input(1));
  const Value zero_point = op.optional_input(2);
  const int64_t block = op.node().get_int("block_size", 0);
  if (scale.size() == 1 && block == 0) {
    return apply(x, {per_tensor(scale, "the scale"), per_tensor(zero_point, "the zero point")});
  }
  require(op.node().domain != "com.microsoft" || op.node().has("axis"), "a scale of shape {} needs an axis",
          Listed{scale.shape()});
  const int64_t axis = resolve_axis(op.node().get_int("axis", 1), x.rank());
  with_shape(zero_point, scale.shape(), "the zero point");
  if (block == 0) {
    return apply(x, {per_tensor_or_axis(scale, x, axis, "the scale"), along_axis(zero_point, axis, x.rank())});
  }

  const int64_t blocks = divide_up(x.dim(axis), positive_attribute(op.node(), "block_size"));
  const auto with_axis = [&](const Shape& sizes) { return with_sizes(x, axis, axis + 1, sizes); };
  with_shape(scale, with_axis({blocks}), "the blocked scale");
  if (x.dim(axis) % block == 0) {
    const auto spread = [&](Value p) { return p ? prim::reshape(p, with_axis({blocks, 1})) : p; };
    return prim::reshape(apply(prim::reshape(x, with_axis({blocks, block})), {spread(scale), spread(zero_point)}),
                         x.shape());
  }
  const auto spread = [&](Value p) { return per_block(op, p, x, axis, block); };
  return apply(x, {spread(scale), spread(zero_point)});
}

/// The type that the node names for its division, or else the scale's.
DType division_type(const Op& op) {
  const DType precision = type_attribute(op.node(), "precision", op.declared_type(1));
  require(precision != DType::f64, "division in float64 is not supported");
  return precision;
}

Value divided(Value x, Value scale, DType precision) {
  if (bits_of(precision) != 16) return x / scale;
  return rounded_to(rounded_to(x, precision) / rounded_to(scale, precision), precision);
}

void quantize_to(Op& op, DType dtype) {
  require(op.input(0).dtype() == DType::f32 || op.input(0).dtype() == DType::i32, "cannot quantize {}",
          name_of(op.input(0).dtype()));
  const auto format = format_of(dtype);
  const DType precision = division_type(op);
  const bool saturate = op.node().get_int("saturate", 1) != 0;
  op.set_output(with_scaling(op, prim::widen(op.input(0)), [&](Value x, const Scaling& scaling) {
    if (!format && bits_of(precision) != 16) return quantize(x, scaling, dtype);
    const Value scaled = divided(x, scaling.scale, precision);
    if (!format) return to_codes(scaled, scaling.zero_point, dtype);
    const bool saturating = format->bits() < 8 || (format->bits() == 8 && saturate);
    return prim::round(plus(op, scaled, scaling.zero_point), Rounding::to(*format, saturating));
  }));
}

void quantize_linear(Op& op) {
  const DType dtype = op.optional_input(2) ? op.declared_type(2) : type_attribute(op.node(), "output_dtype", DType::u8);
  require(type_attribute(op.node(), "output_dtype", dtype) == dtype, "output_dtype is not the zero point's type");
  quantize_to(op, dtype);
}

void dequantize_linear(Op& op) {
  const Value x = op.input(0);
  require(x.dtype() == DType::f32 || (is_integer(x.dtype()) && bits_of(x.dtype()) <= 32), "cannot dequantize {}",
          name_of(x.dtype()));
  op.set_output(with_scaling(op, x, &dequantize));
}

/// Its files declare the codes as uint8, but they are E4M3.
void tensorrt_quantize(Op& op) { quantize_to(op, DType::f8e4m3); }

void tensorrt_dequantize(Op& op) {
  require(op.input(0).dtype() == DType::f32, "the input must come from TRT_FP8QuantizeLinear");
  dequantize_linear(op);
}

void dynamic_quantize_linear(Op& op) {
  const DynamicCodes result = quantize_dynamically(float_input(op, 0));
  op.set_output(0, result.codes);
  op.set_output(1, result.scaling.scale);
  op.set_output(2, result.scaling.zero_point);
}

DType dynamic_type(const Node& /*node*/, std::span<const DType> /*inputs*/, size_t output) {
  return output == 1 ? DType::f32 : DType::u8;
}

const OpFamily kFamily{
    {"QuantizeLinear", quantize_linear, quantized_type},
    {"DequantizeLinear", dequantize_linear, dequantized_type},
    {"DynamicQuantizeLinear", dynamic_quantize_linear, dynamic_type},
    {"com.microsoft::QuantizeLinear", quantize_linear, quantized_type},
    {"com.microsoft::DequantizeLinear", dequantize_linear, dequantized_type},
    {"com.amd.quark::ExtendedQuantizeLinear", quantize_linear, quantized_type},
    {"com.amd.quark::ExtendedDequantizeLinear", dequantize_linear, dequantized_type},
    {"trt::QuantizeLinear", quantize_linear, quantized_type},
    {"trt::DequantizeLinear", dequantize_linear, dequantized_type},
    {"trt::TRT_FP8QuantizeLinear", tensorrt_quantize, always<DType::f8e4m3>},
    {"trt::TRT_FP8DequantizeLinear", tensorrt_dequantize, dequantized_type},
};

}  // namespace
}  // namespace pdiff::nn
