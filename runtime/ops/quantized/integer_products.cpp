#include "runtime/ops/nn/conv.h"
#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/support.h"
#include "runtime/ops/quantized/codes.h"

namespace pdiff::nn {
namespace {

Scaling scaling_at(const Op& op, size_t index) { return {op.input(index), op.optional_input(index + 1)}; }

/// Codes of the type of the zero point at `index`, from values that are already divided by their scale.
Value requantized(const Op& op, Value scaled, size_t index) {
  return to_codes(scaled, per_tensor(op.input(index), "the output's zero point"), op.input(index).dtype());
}

/// The int32 bias joins the sums before anything is rounded.
Value widened_bias(const Op& op, size_t index) {
  const Value bias = with_type(op.optional_input(index), DType::i32, "the bias");
  return bias ? cast(op, bias, DType::i64) : bias;
}

void matmul_integer(Op& op) {
  const Value sums = integer_product(op.input(0), op.optional_input(2), op.input(1), op.optional_input(3), DType::i64);
  op.set_output(cast(op, sums, DType::i32));
}

void qlinear_matmul(Op& op) {
  op.set_output(
      requantized(op, scaled_product(op.input(0), scaling_at(op, 1), op.input(3), scaling_at(op, 4), op.input(6)), 7));
}

Value plus_bias(const Op& op, Value y, size_t index) {
  return plus(op, y, fitting(op.optional_input(index), y.shape(), "the bias"));
}

void matmul_integer_to_float(Op& op) {
  const Value y = scaled_product(op.input(0), {op.input(2), op.optional_input(4)}, op.input(1),
                                 {op.input(3), op.optional_input(5)});
  op.set_output(plus_bias(op, y, 6));
}

void dynamic_quantize_matmul(Op& op) {
  const DynamicCodes a = quantize_dynamically(float_input(op, 0));
  op.set_output(plus_bias(op, scaled_product(a.codes, a.scaling, op.input(1), scaling_at(op, 2)), 4));
}

void qgemm(Op& op) {
  const Scaling a = tensor_scaling(op, 1);
  const Value sums =
      integer_product(transposed_if(op, "transA", with_rank(op.input(0), 2, "A")), a.zero_point,
                      transposed_if(op, "transB", with_rank(op.input(3), 2, "B")), op.optional_input(5), DType::i64);
  const Value total = prim::widen(plus(op, sums, fitting(widened_bias(op, 6), sums.shape(), "C")));
  const Value scale = a.scale * op.node().get_float("alpha", 1) * per_tensor_or_axis(op.input(4), sums, 1, "b_scale");
  op.set_output(op.optional_input(7) ? requantized(op, total * (scale / per_tensor(op.input(7), "y_scale")), 8)
                                     : total * scale);
}

DType qgemm_type(const Node& node, std::span<const DType> inputs, size_t output) {
  return like_input<7>(node, inputs, output) == DType::undefined ? DType::f32 : like_input<8>(node, inputs, output);
}

/// As int64.
Value integer_convolution(const Op& op, Value x, Value x_zero_point, Value filters, Value filter_zero_point) {
  const Centered image = center(x, per_tensor(x_zero_point, "the input's zero point"));
  const Centered taps = center(filters, per_tensor_or_axis(filter_zero_point, filters, 0, "the filters' zero point"));
  const auto summation = kernels::Summation::exact(taps.range, image.range);
  const DType sums = fits_float32(summation, extent(filters, 1)) ? DType::f32 : DType::i64;
  return cast(op, convolve(op, image.codes, taps.codes, summation, sums), DType::i64);
}

void conv_integer(Op& op) {
  op.set_output(cast(op, integer_convolution(op, op.input(0), op.optional_input(2), op.input(1), op.optional_input(3)),
                     DType::i32));
}

void qlinear_conv(Op& op) {
  const Value sums = plus_channel_bias(op, integer_convolution(op, op.input(0), op.input(2), op.input(3), op.input(5)),
                                       widened_bias(op, 8));
  const Value scale = per_tensor(op.input(1), "x_scale") * per_tensor_or_axis(op.input(4), sums, 1, "w_scale");
  op.set_output(requantized(op, prim::widen(sums) * (scale / per_tensor(op.input(6), "y_scale")), 7));
}

const OpFamily kFamily{
    {"MatMulInteger", matmul_integer, always<DType::i32>},
    {"ConvInteger", conv_integer, always<DType::i32>},
    {"QLinearMatMul", qlinear_matmul, like_input<7>},
    {"QLinearConv", qlinear_conv, like_input<7>},
    {"com.microsoft::MatMulIntegerToFloat", matmul_integer_to_float, like_input<2>},
    {"com.microsoft::DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {"com.microsoft::QGemm", qgemm, qgemm_type},
};

}  // namespace
}  // namespace pdiff::nn
