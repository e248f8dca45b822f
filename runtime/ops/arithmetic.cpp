#include <cmath>

#include "kernels/scalar_math.h"
#include "runtime/ops/arguments.h"
#include "runtime/ops/wide_loops.h"

namespace pdiff {
namespace {

using namespace math;
namespace scalar = kernels::scalar;

template <BinaryOp kind>
void pairwise(Op& op) {
  require(!op.node().has("axis"), "broadcasting along an 'axis', from before opset 7, is not supported");
  op.set_output(binary(kind, op.input(0), op.input(1)));
}

template <UnaryOp kind>
void pointwise(Op& op) {
  op.set_output(unary(kind, op.input(0)));
}

template <double (*function)(double)>
void in_float64(Op& op) {
  op.set_output(map(args::float_input(op, 0), function));
}

Value fold_inputs(const Op& op, BinaryOp kind) {
  Value result = op.input(0);
  for (size_t i = 1; i < op.input_count(); ++i) result = binary(kind, result, op.input(i));
  return result;
}

template <BinaryOp kind>
void variadic(Op& op) {
  op.set_output(fold_inputs(op, kind));
}

void mean(Op& op) { op.set_output(fold_inputs(op, BinaryOp::add) / static_cast<double>(op.input_count())); }

void power(Op& op) {
  const Value base = op.input(0);
  const Value exponent = op.input(1);
  require(base.dtype() != DType::boolean && exponent.dtype() != DType::boolean,
          "the operands must be numbers, not booleans");
  if (exponent.size() == 1 && exponent.rank() <= base.rank()) {
    const double value = op.read_doubles(1).front();
    if (value == 2) return op.set_output(base * base);
    if (value == 3) return op.set_output(base * base * base);
  }
  DType common = base.dtype() == exponent.dtype() ? base.dtype() : DType::f64;
  if (is_integer(base.dtype()) && is_integer(exponent.dtype())) common = DType::i64;
  op.set_output(cast(binary(BinaryOp::pow, cast(base, common), cast(exponent, common)), base.dtype()));
}

/// With the sign of `a` where the quotient is truncated, and that of `b` where it is floored.
template <class T>
T remainder_of(T a, T b, bool floored) {
  T rest{};
  if constexpr (std::is_floating_point_v<T>) {
    rest = std::fmod(a, b);
    if (floored && rest == 0) return std::copysign(rest, b);
  } else {
    rest = combine(BinaryOp::sub, a, combine(BinaryOp::mul, divide(a, b), b));
  }
  return floored && rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
}

void modulo(Op& op) {
  const Value a = op.input(0);
  require(a.dtype() != DType::boolean, "the operands must be numbers, not booleans");
  const bool floored = op.node().get_int("fmod", 0) == 0;
  op.set_output(zip(a, op.input(1), a.dtype(), [floored](auto x, auto y) { return remainder_of(x, y, floored); }));
}

void clip(Op& op) {
  Value x = op.input(0);
  const auto bound = [&](size_t index, std::string_view attribute) {
    if (op.optional_input(index)) return args::scalar_input(op, index);
    return op.node().has(attribute) ? prim::scalar(x, op.node().get<float>(attribute)) : Value{};
  };
  const Value low = bound(1, "min");
  const Value high = bound(2, "max");
  if (low && high && x.dtype() == DType::f32) return op.set_output(prim::clamp(x, low, high));
  if (low) x = binary(BinaryOp::max, x, low);
  if (high) x = binary(BinaryOp::min, x, high);
  op.set_output(x);
}

const OpFamily kFamily{
    {"Add", pairwise<BinaryOp::add>},
    {"Sub", pairwise<BinaryOp::sub>},
    {"Mul", pairwise<BinaryOp::mul>},
    {"Div", pairwise<BinaryOp::div>},
    {"Pow", power},
    {"Mod", modulo},
    {"Sum", variadic<BinaryOp::add>},
    {"Min", variadic<BinaryOp::min>},
    {"Max", variadic<BinaryOp::max>},
    {"Mean", mean},
    {"Clip", clip},
    {"Neg", pointwise<UnaryOp::neg>},
    {"Abs", pointwise<UnaryOp::abs>},
    {"Sign", pointwise<UnaryOp::sign>},
    {"Floor", pointwise<UnaryOp::floor>},
    {"Ceil", pointwise<UnaryOp::ceil>},
    {"Round", pointwise<UnaryOp::round_even>},
    {"Sqrt", pointwise<UnaryOp::sqrt>},
    {"Reciprocal", pointwise<UnaryOp::reciprocal>},
    {"Exp", pointwise<UnaryOp::exp>},
    {"Log", pointwise<UnaryOp::log>},
    {"Sin", pointwise<UnaryOp::sin>},
    {"Cos", pointwise<UnaryOp::cos>},
    {"Tanh", pointwise<UnaryOp::tanh>},
    {"Erf", pointwise<UnaryOp::erf>},
    {"Relu", pointwise<UnaryOp::relu>},
    {"Sigmoid", pointwise<UnaryOp::sigmoid>},
    {"Softplus", pointwise<UnaryOp::softplus>},
    {"Expm1", in_float64<scalar::expm1>},
    {"Log1p", in_float64<scalar::log1p>},
    {"Tan", in_float64<scalar::tan>},
    {"Asin", in_float64<scalar::asin>},
    {"Acos", in_float64<scalar::acos>},
    {"Atan", in_float64<scalar::atan>},
    {"Sinh", in_float64<scalar::sinh>},
    {"Cosh", in_float64<scalar::cosh>},
    {"Asinh", in_float64<scalar::asinh>},
    {"Acosh", in_float64<scalar::acosh>},
    {"Atanh", in_float64<scalar::atanh>},
};

}  // namespace
}  // namespace pdiff
