#include "runtime/ops/nn/product.h"

#include <algorithm>

#include "runtime/ops/nn/support.h"

namespace pdiff::nn {
namespace {

std::optional<prim::Dequantized> summable_codes(Value x, const std::vector<int64_t>& summed) {
  const auto parts = prim::as_dequantized(x);
  const auto varies = [&](int64_t axis) { return parts->scale.dim(axis) != 1; };
  return parts && std::ranges::none_of(summed, varies) ? parts : std::nullopt;
}

int64_t magnitude(kernels::IntegerRange range) { return std::max<int64_t>({-int64_t{range.min}, range.max, 1}); }

}  // namespace

kernels::Summation float_summation(const Node& node) {
  const size_t accumulator = choice(node, kAccumulatorAttribute, {"fp32", "fp16", "bf16"});
  if (accumulator == 0) return {};
  return kernels::Summation::narrow(accumulator == 1 ? kernels::kFp16 : kernels::kBf16);
}

Factors choose_factors(const Node& node, Value a, const std::vector<int64_t>& a_summed, Value b,
                       const std::vector<int64_t>& b_summed) {
  const auto left = summable_codes(a, a_summed);
  const auto right = summable_codes(b, b_summed);
  if (left && right) {
    return {left->codes, right->codes, kernels::Summation::exact(left->range, right->range), left->scale, right->scale};
  }
  return {a, b, float_summation(node)};
}

bool fits_float32(const kernels::Summation& summation, int64_t terms) {
  return terms <= (int64_t{1} << 24) / magnitude(summation.a_range) / magnitude(summation.b_range);
}

Value matrix_product(const Op& op, Value a, Value b) {
  with_type(b, a.dtype(), "the second factor");
  require(a.rank() >= 2 && b.rank() >= 2 && a.dim(-1) == b.dim(-2), "cannot multiply shapes {} and {}",
          Listed{a.shape()}, Listed{b.shape()});
  if (a.dtype() != DType::f32) return general_product(a, b);
  const Factors factors = choose_factors(op.node(), a, {-1}, b, {-2});
  const Value sum = prim::matmul(factors.a, factors.b, factors.summation);
  return factors.a_scale ? sum * (factors.a_scale * factors.b_scale) : sum;
}

Value transposed_if(const Op& op, std::string_view flag, Value x) {
  return op.node().get_int(flag, 0) != 0 && x.rank() >= 2 ? prim::swap_axes(x, -2, -1) : x;
}

Value multiply_promoted(Value a, Value b, FunctionRef<Value(Value, Value)> multiply) {
  require(a.rank() >= 1 && b.rank() >= 1, "a scalar cannot be a factor of a matrix product");
  const Value y = multiply(a.rank() == 1 ? along_axis(a, 1, 2) : a, b.rank() == 1 ? along_axis(b, 0, 2) : b);
  if (a.rank() > 1 && b.rank() > 1) return y;
  Shape shape = dims(y, 0, y.rank() - 2);
  if (a.rank() > 1) shape.push_back(y.dim(-2));
  if (b.rank() > 1) shape.push_back(y.dim(-1));
  return prim::reshape(y, shape);
}

}  // namespace pdiff::nn
