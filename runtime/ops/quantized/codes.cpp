#include "runtime/ops/quantized/codes.h"

#include <algorithm>

#include "runtime/graph/convert.h"
#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/support.h"

namespace pdiff::nn {
namespace {

using kernels::IntegerRange;

IntegerRange code_range(DType dtype) {
  const auto range = range_of(dtype);
  if (!range) fail("{} is not a quantized integer type", name_of(dtype));
  return *range;
}

/// The least and the greatest zero point. Knowing them spares passes over the data and tightens exact sums.
std::pair<double, double> bounds_of(Value zero_point) {
  if (!zero_point || zero_point.size() == 0) return {0, 0};
  const auto [least, greatest] = std::ranges::minmax(to_doubles(prim::read(zero_point)));
  return {least, greatest};
}

IntegerRange shifted(IntegerRange range, double least, double greatest) {
  return {range.min - static_cast<int32_t>(greatest), range.max - static_cast<int32_t>(least)};
}

/// Rounding before the zero point is added keeps ties even; `round` saturates, and counts what it clips.
Value round_and_shift(Value scaled, Value zero_point, DType dtype) {
  const Value codes = prim::unary(UnaryOp::round_even, scaled) + prim::widen(zero_point);
  return prim::narrow(prim::round(codes, Rounding::to(code_range(dtype))), dtype);
}

Value per_row(Value parameter) { return parameter && parameter.rank() == 1 ? along_axis(parameter, 0, 2) : parameter; }

Value exact_sums(Value a, Value a_zero_point, Value b, Value b_zero_point, DType result) {
  const Centered left = center(a, per_row(a_zero_point));
  const Centered right = center(b, b_zero_point);
  return prim::matmul(left.codes, right.codes, kernels::Summation::exact(left.range, right.range), result);
}

}  // namespace

Value per_tensor(Value x, std::string_view what) {
  if (!x) return x;
  require(x.size() == 1, "{} must be a single value, but has shape {}", what, Listed{x.shape()});
  return prim::reshape(x, {});
}

Value per_tensor_or_axis(Value parameter, Value x, int64_t axis, std::string_view what) {
  if (!parameter || parameter.size() == 1) return per_tensor(parameter, what);
  require(parameter.shape() == Shape{x.dim(axis)}, "{} has shape {}, but axis {} of shape {} needs 1 or {} values",
          what, Listed{parameter.shape()}, axis, Listed{x.shape()}, x.dim(axis));
  return along_axis(parameter, axis, x.rank());
}

Value per_block(const Op& op, Value parameter, Value x, int64_t axis, int64_t block) {
  if (!parameter) return parameter;
  Tensor owners(DType::i64, {x.dim(axis)});
  for (int64_t i = 0; i < owners.size(); ++i) owners.values<int64_t>()[i] = i / block;
  return prim::gather(parameter, prim::constant(op.program(), owners), axis);
}

Scaling tensor_scaling(const Op& op, size_t index) {
  return {per_tensor(float_input(op, index), "a scale"), per_tensor(op.optional_input(index + 1), "a zero point")};
}

Centered center(Value x, Value zero_point) {
  const IntegerRange range = code_range(x.dtype());
  if (!zero_point) return {prim::widen(x), range};
  require(bits_of(x.dtype()) <= 8, "{} is not an 8-bit type", name_of(x.dtype()));
  fitting(with_type(zero_point, x.dtype(), "the zero point"), x.shape(), "the zero point");
  return {prim::widen(x) - prim::widen(zero_point), shifted(range, range.min, range.max)};
}

Value to_codes(Value scaled, Value zero_point, DType dtype) {
  const auto [least, greatest] = bounds_of(with_type(zero_point, dtype, "the zero point"));
  if (least != greatest) return round_and_shift(scaled, zero_point, dtype);
  // Rounding about zero also counts the values that are flushed to it.
  const Value centered = prim::round(scaled, Rounding::to(shifted(code_range(dtype), least, least)));
  return prim::narrow(centered, dtype, static_cast<int32_t>(least));
}

Value quantize(Value x, const Scaling& scaling, DType dtype) {
  if (const auto [least, greatest] = bounds_of(with_type(scaling.zero_point, dtype, "the zero point"));
      least == greatest) {
    const Value codes = prim::known_codes(x, scaling.scale, shifted(code_range(dtype), least, least));
    if (codes) return prim::narrow(codes, dtype, static_cast<int32_t>(least));
  }
  return to_codes(x / scaling.scale, scaling.zero_point, dtype);
}

Value dequantize(Value x, const Scaling& scaling) {
  const auto [least, greatest] = bounds_of(with_type(scaling.zero_point, x.dtype(), "the zero point"));
  const auto stored = range_of(x.dtype());
  const bool one_zero_point = least == greatest && (stored || least == 0);
  const Value codes =
      one_zero_point ? prim::widen(x, static_cast<int32_t>(least)) : prim::widen(x) - prim::widen(scaling.zero_point);
  if (stored) {
    const IntegerRange range = shifted(*stored, least, greatest);
    if (range.max - range.min <= UINT16_MAX) return prim::dequantize({codes, range, scaling.scale});
  }
  return codes * scaling.scale;
}

Value integer_product(Value a, Value a_zero_point, Value b, Value b_zero_point, DType result) {
  return multiply_promoted(
      a, b, [&](Value left, Value right) { return exact_sums(left, a_zero_point, right, b_zero_point, result); });
}

Value scaled_product(Value a, const Scaling& a_scaling, Value b, const Scaling& b_scaling, Value output_scale) {
  return multiply_promoted(a, b, [&](Value left, Value right) {
    const Value sums = exact_sums(left, a_scaling.zero_point, right, b_scaling.zero_point, DType::f32);
    const Value scale = per_row(a_scaling.scale) * b_scaling.scale;
    return sums *
           fitting(output_scale ? scale / per_row(output_scale) : scale, sums.shape(), "the product of the scales");
  });
}

DynamicCodes quantize_dynamically(Value x) {
  const Value zero = prim::scalar(x, 0);
  const auto bound = [&](ReduceOp reduce, BinaryOp with_zero) {
    if (x.size() == 0) return zero;
    const Value rows = prim::reduce_rows(reduce, x.rank() == 0 ? prim::reshape(x, {1}) : x);
    return prim::binary(with_zero, prim::reshape(prim::reduce_rows(reduce, prim::reshape(rows, {rows.size()})), {}),
                        zero);
  };
  const Value low = bound(ReduceOp::min, BinaryOp::min);
  const Value width = bound(ReduceOp::max, BinaryOp::max) - low;
  const Value scale =
      prim::select(prim::binary(BinaryOp::equal, width, zero), prim::scalar(x, 1), width / prim::scalar(x, UINT8_MAX));
  const Value zero_point = prim::narrow(prim::round(zero - low / scale, Rounding::to(kernels::kU8)), DType::u8);
  return {round_and_shift(x / scale, zero_point, DType::u8), {scale, zero_point}};
}

}  // namespace pdiff::nn
