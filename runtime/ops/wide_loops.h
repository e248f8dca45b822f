#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/function_ref.h"
#include "runtime/graph/error.h"
#include "runtime/ops/any_type.h"
#include "runtime/ops/core/layout.h"

// Plain loops for what has no vector kernel. They are instantiated only for the four wide types: float32, float64,
// uint64, and int64, which stands in for booleans and the other integers.
namespace pdiff::math {

Value wide(Value x);

template <class Visitor>
void visit_wide(DType type, const Visitor& visitor) {
  switch (type) {
    case DType::f32: return visitor(float{});
    case DType::f64: return visitor(double{});
    case DType::u64: return visitor(uint64_t{});
    default: return visitor(int64_t{});
  }
}

/// Integers compute as unsigned, whose overflow is defined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

template <class T>
T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) fail("integer division by zero");
    if (std::is_signed_v<T> && b == T(-1)) return T(0 - Wrapping<T>(a));
  }
  return a / b;
}

/// The four basic operations, `min` and `max`.
template <class T>
T combine(BinaryOp op, T a, T b) {
  switch (op) {
    case BinaryOp::add: return T(Wrapping<T>(a) + Wrapping<T>(b));
    case BinaryOp::sub: return T(Wrapping<T>(a) - Wrapping<T>(b));
    case BinaryOp::mul: return T(Wrapping<T>(a) * Wrapping<T>(b));
    case BinaryOp::div: return divide(a, b);
    case BinaryOp::min: return b < a || is_nan(b) ? b : a;
    default: return b > a || is_nan(b) ? b : a;
  }
}

/// Combines each row's elements from first to last. Takes `add`, `mul`, `min` and `max`.
Value fold_rows(BinaryOp op, Value x);

void require_same_type(Value a, Value b);

/// Adjacent elements of a result, and where its two operands have theirs.
struct Run {
  int64_t start, count;
  int64_t a, a_stride;
  int64_t b, b_stride;
};

/// Covers the result of broadcasting two dense operands, on all threads.
void for_each_run(const Shape& a, const Shape& b, FunctionRef<void(const Run&)> body);

/// `function(a, b)` for each pair of elements. It returns its operands' type, or bool where `result` is boolean.
template <class Function>
Value zip(Value a, Value b, DType result, Function function) {
  require_same_type(a, b);
  const std::vector<Value> operands{wide(a), wide(b)};
  TensorType type{result == DType::boolean ? result : operands[0].dtype(), broadcast_shapes(a.shape(), b.shape())};
  const auto computation = [function](std::span<const Tensor> in, std::span<Tensor> out) {
    for_each_run(in[0].shape(), in[1].shape(), [&](const Run& run) {
      visit_wide(in[0].dtype(), [&]<class T>(T) {
        using Stored = std::conditional_t<std::is_same_v<decltype(function(T{}, T{})), bool>, uint8_t, T>;
        const T* x = in[0].values<T>().data() + run.a;
        const T* y = in[1].values<T>().data() + run.b;
        Stored* z = out[0].values<Stored>().data() + run.start;
        for (int64_t i = 0; i < run.count; ++i) z[i] = function(x[i * run.a_stride], y[i * run.b_stride]);
      });
    });
  };
  return cast(prim::compute(operands, std::move(type), computation), result);
}

}  // namespace pdiff::math
