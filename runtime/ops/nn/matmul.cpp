#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/support.h"

namespace pdiff::nn {
namespace {

Value times(const Op& op, Value x, double factor) {
  if (factor == 1) return x;
  require(is_float(x.dtype()) || factor == std::trunc(factor), "integers cannot be scaled by {}", factor);
  return op.call("Mul", {x, prim::scalar(x, factor)});
}

Value product(const Op& op, Value a, Value b) {
  return multiply_promoted(a, b, [&](Value left, Value right) { return matrix_product(op, left, right); });
}

Value transposed_if(const Op& op, std::string_view flag, Value x) {
  return op.node().get_int(flag, 0) != 0 && x.rank() >= 2 ? prim::swap_axes(x, x.rank() - 2, x.rank() - 1) : x;
}

void matmul(Op& op) { op.set_output(product(op, op.input(0), op.input(1))); }

void gemm(Op& op) {
  const Value a = transposed_if(op, "transA", with_rank(op.input(0), 2, "A"));
  const Value b = transposed_if(op, "transB", with_rank(op.input(1), 2, "B"));
  const Value y = times(op, matrix_product(op, a, b), op.node().get_float("alpha", 1));
  const Value c = fitting(with_type(op.optional_input(2), y.dtype(), "C"), y.shape(), "C");
  const float beta = op.node().get_float("beta", 1);
  op.set_output(c && beta != 0 ? plus(op, y, times(op, c, beta)) : y);
}

/// Moves the first axis behind the other batch axes.
Value batch_transposed_if(const Op& op, std::string_view flag, Value x) {
  if (op.node().get_int(flag, 0) == 0) return x;
  require(x.rank() >= 3, "attribute '{}' needs an operand of rank 3 or more", flag);
  Shape order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  return prim::transpose(x, order);
}

void fused_matmul(Op& op) {
  const Value a = transposed_if(op, "transA", batch_transposed_if(op, "transBatchA", op.input(0)));
  const Value b = transposed_if(op, "transB", batch_transposed_if(op, "transBatchB", op.input(1)));
  op.set_output(times(op, product(op, a, b), op.node().get_float("alpha", 1)));
}

const OpFamily kFamily{
    {"MatMul", matmul},
    {"Gemm", gemm},
    {"com.microsoft::FusedMatMul", fused_matmul},
};

}  // namespace
}  // namespace pdiff::nn
