#include "runtime/ops/any_type.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "kernels/parallel.h"
#include "kernels/scalar_math.h"
#include "runtime/graph/convert.h"
#include "runtime/ops/arguments.h"
#include "runtime/ops/wide_loops.h"

namespace pdiff::math {
namespace {

namespace scalar = kernels::scalar;

constexpr int64_t kGrain = 1 << 14;

/// Whether float32 holds every value of the type, so that picking and comparing can fuse.
bool fits_float(DType type) { return type == DType::f32 || type == DType::boolean || range_of(type); }

Value restore(Value floats, DType type) { return type == DType::f32 ? floats : prim::narrow(floats, type); }

Layout spread(const Shape& from, const Shape& to) {
  Shape padded(to.size() - from.size(), 1);
  padded.insert(padded.end(), from.begin(), from.end());
  Layout layout = Layout::dense(padded);
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (padded[axis] == 1) layout.strides[axis] = 0;
  }
  layout.shape = to;
  return layout;
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return T(scalar::pow(base, exponent));
  } else {
    if constexpr (std::is_signed_v<T>) {
      if (exponent < 0) base = divide(T{1}, base);  // -1, 0 or 1, so only the exponent's parity counts
    }
    uint64_t result = 1;
    for (uint64_t square = base, bits = exponent; bits != 0; bits >>= 1, square *= square) {
      if (bits & 1) result *= square;
    }
    return T(result);
  }
}

double sigmoid(double x) { return 1 / (1 + scalar::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + scalar::log1p(scalar::exp(-std::abs(x))); }

double gelu_tanh(double x) {
  return x * sigmoid(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x));
}

using Function = double (*)(double);

Function float64_function(UnaryOp op) {
  switch (op) {
    case UnaryOp::neg: return [](double x) { return -x; };
    case UnaryOp::abs: return [](double x) { return std::abs(x); };
    case UnaryOp::sign: return [](double x) { return std::isnan(x) ? x : (x > 0) - (x < 0); };
    case UnaryOp::floor: return [](double x) { return std::floor(x); };
    case UnaryOp::ceil: return [](double x) { return std::ceil(x); };
    case UnaryOp::round_even: return [](double x) { return std::nearbyint(x); };
    case UnaryOp::sqrt: return [](double x) { return std::sqrt(x); };
    case UnaryOp::reciprocal: return [](double x) { return 1 / x; };
    case UnaryOp::exp: return scalar::exp;
    case UnaryOp::log: return scalar::log;
    case UnaryOp::sin: return scalar::sin;
    case UnaryOp::cos: return scalar::cos;
    case UnaryOp::tanh: return scalar::tanh;
    case UnaryOp::erf: return scalar::erf;
    case UnaryOp::relu: return [](double x) { return x < 0 ? 0 : x; };
    case UnaryOp::sigmoid: return sigmoid;
    case UnaryOp::silu: return [](double x) { return x * sigmoid(x); };
    case UnaryOp::softplus: return softplus;
    case UnaryOp::gelu: return [](double x) { return x / 2 * (1 + scalar::erf(x / std::numbers::sqrt2)); };
    case UnaryOp::gelu_tanh: return gelu_tanh;
  }
  fail("this function has no float64 form");
}

Value integer_unary(UnaryOp op, Value x) {
  const Value zero = prim::scalar(x, 0);
  switch (op) {
    case UnaryOp::neg: return zero - x;
    case UnaryOp::abs: return where(x < zero, zero - x, x);
    case UnaryOp::sign: return cast(zero < x, x.dtype()) - cast(x < zero, x.dtype());
    case UnaryOp::relu: return binary(BinaryOp::max, x, zero);
    case UnaryOp::erf: return map(x, scalar::erf);
    default: fail("the input must be of a float type, not {}", name_of(x.dtype()));
  }
}

/// The far end of the type, which loses against every element.
Value extreme(Value like, bool lowest) {
  const double infinity = std::numeric_limits<double>::infinity();
  if (like.dtype() == DType::boolean) return prim::scalar(like, lowest ? 0 : 1);
  if (const auto range = range_of(like.dtype())) return prim::scalar(like, lowest ? range->min : range->max);
  return prim::scalar(like, lowest ? -infinity : infinity);
}

}  // namespace

Value cast(Value x, DType to) {
  const DType from = x.dtype();
  if (from == to) return x;
  if (to == DType::f32) return prim::widen(x);
  if (from == DType::boolean && fits_float(to)) return prim::narrow(prim::widen(x), to);
  if (to == DType::boolean && fits_float(from)) {
    const Value floats = prim::widen(x);
    const Value zero = prim::scalar(floats, 0);
    const Value is_zero = prim::binary(BinaryOp::equal, floats, zero);
    return prim::narrow(prim::binary(BinaryOp::equal, is_zero, zero), to);
  }
  return prim::compute({x}, {to, x.shape()}, [](std::span<const Tensor> in, std::span<Tensor> out) {
    const Tensor converted = convert(in[0], out[0].dtype());
    std::copy_n(converted.bytes(), converted.byte_size(), out[0].bytes());
  });
}

Value computable(Value x) { return is_narrow_float(x.dtype()) ? prim::widen(x) : x; }

Value wide(Value x) { return is_float(x.dtype()) || x.dtype() == DType::u64 ? x : cast(x, DType::i64); }

void require_same_type(Value a, Value b) {
  require(a.dtype() == b.dtype(), "the operands have different types, {} and {}", name_of(a.dtype()),
          name_of(b.dtype()));
}

void for_each_run(const Shape& a, const Shape& b, FunctionRef<void(const Run&)> body) {
  const Shape shape = broadcast_shapes(a, b);
  Layout left = spread(a, shape);
  Layout right = spread(b, shape);
  const Layout flat_left = left.collapsed();
  const Layout flat_right = right.collapsed();
  if (flat_left.shape == flat_right.shape) {
    left = flat_left;
    right = flat_right;
  }
  const int64_t width = left.shape.back();
  kernels::parallel_for(element_count(shape), kGrain, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t count = std::min(end - begin, width - begin % width);
      body({begin, count, left.offset_of(begin), left.strides.back(), right.offset_of(begin), right.strides.back()});
      begin += count;
    }
  });
}

Value binary(BinaryOp op, Value a, Value b) {
  require_same_type(a, b);
  const DType type = a.dtype();
  const bool compares = op == BinaryOp::less || op == BinaryOp::less_equal || op == BinaryOp::equal;
  const bool exact = compares || op == BinaryOp::min || op == BinaryOp::max;
  if (type == DType::f32 || (exact && fits_float(type))) {
    return restore(prim::binary(op, cast(a, DType::f32), cast(b, DType::f32)), compares ? DType::boolean : type);
  }
  require(type != DType::boolean, "the operands must be numbers, not booleans");
  if (compares) {
    return zip(a, b, DType::boolean, [op](auto x, auto y) -> bool {
      return op == BinaryOp::less ? x < y : op == BinaryOp::less_equal ? x <= y : x == y;
    });
  }
  return zip(a, b, type, [op](auto x, auto y) { return op == BinaryOp::pow ? power(x, y) : combine(op, x, y); });
}

Value unary(UnaryOp op, Value x) {
  if (x.dtype() == DType::f32) return prim::unary(op, x);
  if (x.dtype() == DType::f64) return map(x, float64_function(op));
  require(x.dtype() != DType::boolean, "the input must be a number, not a boolean");
  return integer_unary(op, x);
}

Value map(Value x, double (*function)(double)) {
  const auto computation = [function](std::span<const Tensor> in, std::span<Tensor> out) {
    const double* from = in[0].values<double>().data();
    double* to = out[0].values<double>().data();
    kernels::parallel_for(in[0].size(), kGrain / 8, [&](int64_t begin, int64_t end) {
      std::transform(from + begin, from + end, to + begin, function);
    });
  };
  const Value doubles = cast(x, DType::f64);
  return cast(prim::compute({doubles}, {DType::f64, x.shape()}, computation), x.dtype());
}

Value where(Value condition, Value a, Value b) {
  require(condition.dtype() == DType::boolean, "the condition must be boolean, not {}", name_of(condition.dtype()));
  require_same_type(a, b);
  if (fits_float(a.dtype())) {
    return restore(prim::select(prim::widen(condition), cast(a, DType::f32), cast(b, DType::f32)), a.dtype());
  }
  const Shape shape = broadcast_shapes(condition.shape(), broadcast_shapes(a.shape(), b.shape()));
  const auto computation = [](std::span<const Tensor> in, std::span<Tensor> out) {
    visit_size(out[0].dtype(), [&]<class T>(T) {
      const std::span<T> y = out[0].values<T>();
      for (size_t i = 0; i < y.size(); ++i) y[i] = in[in[0].values<uint8_t>()[i] ? 1 : 2].values<T>()[i];
    });
  };
  return prim::compute({prim::broadcast(condition, shape), prim::broadcast(a, shape), prim::broadcast(b, shape)},
                       {a.dtype(), shape}, computation);
}

Value fold_rows(BinaryOp op, Value x) {
  const Shape shape = args::with_dim(x.shape(), -1, 1);
  if (x.dim(-1) == 0) {
    const bool picks = op == BinaryOp::min || op == BinaryOp::max;
    return prim::broadcast(picks ? extreme(x, op == BinaryOp::max) : prim::scalar(x, op == BinaryOp::mul), shape);
  }
  const auto computation = [op](std::span<const Tensor> in, std::span<Tensor> out) {
    const int64_t width = in[0].shape().back();
    visit_wide(in[0].dtype(), [&]<class T>(T) {
      const T* row = in[0].values<T>().data();
      for (T& result : out[0].values<T>()) {
        result = std::accumulate(row + 1, row + width, row[0], [op](T a, T b) { return combine(op, a, b); });
        row += width;
      }
    });
  };
  const Value rows = wide(x);
  return cast(prim::compute({rows}, {rows.dtype(), shape}, computation), x.dtype());
}

Value reduce_rows(ReduceOp op, Value x) {
  const int64_t width = x.dim(-1);
  if (x.dtype() == DType::f32 && width > 0) return prim::reduce_rows(op, x);
  if (op == ReduceOp::min || op == ReduceOp::max) {
    return fold_rows(op == ReduceOp::min ? BinaryOp::min : BinaryOp::max, x);
  }
  require(x.dtype() != DType::boolean, "the input must be a number, not a boolean");
  const Value sum = fold_rows(BinaryOp::add, wide(x));
  return cast(op == ReduceOp::sum ? sum : sum / static_cast<double>(width), x.dtype());
}

Value filled(Value like, const Shape& shape, double value) { return prim::broadcast(prim::scalar(like, value), shape); }

Value iota(Program& program, int64_t count) {
  Tensor list(DType::i64, {count});
  std::iota(list.values<int64_t>().begin(), list.values<int64_t>().end(), int64_t{0});
  return prim::constant(program, std::move(list));
}

}  // namespace pdiff::math
