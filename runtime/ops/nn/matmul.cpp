#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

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

void matmul(Op& op) { op.set_output(product(op, op.input(0), op.input(1))); }

Value affine_product(const Op& op) {
  const Value a = transposed_if(op, "transA", op.opset() < 29 ? with_rank(op.input(0), 2, "A") : op.input(0));
  const Value b = transposed_if(op, "transB", with_rank(op.input(1), 2, "B"));
  const Value y = times(op, product(op, a, b), op.node().get_float("alpha", 1));
  const Value c = fitting(with_type(op.optional_input(2), y.dtype(), "C"), y.shape(), "C");
  const float beta = op.node().get_float("beta", 1);
  return c && beta != 0 ? plus(op, y, times(op, c, beta)) : y;
}

void gemm(Op& op) { op.set_output(affine_product(op)); }

void fused_gemm(Op& op) {
  std::vector<float> parameters;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    const auto* parameter = op.node().find<float>(name);
    require(parameter == nullptr || op.node().has("activation_alpha"), "activation_beta needs activation_alpha");
    if (parameter != nullptr) parameters.push_back(*parameter);
  }
  op.set_output(activate(op, op.node().get_string("activation", "Identity"), affine_product(op), parameters));
}

/// One product for each group, of the rows that chose it.
void grouped_matmul(Op& op) {
  const Value x = with_rank(op.input(0), 2, "the input");
  const Value weights = transposed_if(op, "transB", with_rank(op.input(1), 3, "the weights"));
  const int64_t groups = weights.dim(0);
  const int64_t width = weights.dim(2);
  const int64_t choices = with_rank(op.input(2), 2, "group_indices").dim(1);
  with_shape(op.input(2), {x.dim(0), choices}, "group_indices");
  const Value bias = with_shape(op.optional_input(3), {groups, width}, "the bias");
  const Shape chosen = op.read_ints(2);
  std::map<int64_t, Shape> slots_of_group;
  for (int64_t slot = 0; slot < std::ssize(chosen); ++slot) {
    require(chosen[slot] >= 0 && chosen[slot] < groups, "group {} is not among the {} groups", chosen[slot], groups);
    slots_of_group[chosen[slot]].push_back(slot);
  }
  std::vector<Value> parts{prim::broadcast(prim::scalar(x, 0), {0, width})};
  Shape row_of_slot(chosen.size());
  int64_t rows = 0;
  for (auto& [group, slots] : slots_of_group) {
    for (int64_t& slot : slots) row_of_slot[std::exchange(slot, slot / choices)] = rows++;
    const Value matrix = prim::reshape(prim::slice(weights, 0, group, 1), dims(weights, 1));
    const Value y = matrix_product(op, prim::gather(x, int_vector(op, slots), 0), matrix);
    parts.push_back(plus(op, y, bias ? prim::slice(bias, 0, group, 1) : bias));
  }
  const Value y = prim::gather(prim::concat(parts, 0), int_vector(op, row_of_slot), 0);
  op.set_output(prim::reshape(y, {x.dim(0), choices, width}));
}

/// Moves the first axis behind the other batch axes.
Value batch_transposed_if(const Op& op, std::string_view flag, Value x) {
  if (op.node().get_int(flag, 0) == 0) return x;
  require(x.rank() >= 3, "attribute '{}' needs an operand of rank 3 or more", flag);
  Shape order(x.rank());
  std::ranges::iota(order, 0);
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
    {"GroupedMatMul", grouped_matmul},
    {"com.microsoft::FusedGemm", fused_gemm},
    {"com.microsoft::FusedMatMul", fused_matmul},
};

}  // namespace
}  // namespace pdiff::nn
