#include <algorithm>
#include <cmath>

#include "runtime/graph/convert.h"
#include "runtime/ops/arguments.h"
#include "runtime/ops/wide_loops.h"

namespace pdiff {
namespace {

using namespace math;

Weight constant_value(const Node& node) {
  if (node.has("value")) return node.get<Weight>("value");
  if (node.has("value_int")) return Weight(Tensor::of_ints({}, {node.get<int64_t>("value_int")}));
  if (node.has("value_float")) return Weight(Tensor::of_floats({}, {node.get<float>("value_float")}));
  if (const auto* list = node.find<std::vector<int64_t>>("value_ints")) {
    return Weight(Tensor::of_ints({std::ssize(*list)}, *list));
  }
  if (const auto* list = node.find<std::vector<float>>("value_floats")) {
    return Weight(Tensor::of_floats({std::ssize(*list)}, *list));
  }
  fail("the constant has no dense, numeric value");
}

DType constant_type(const Node& node, std::span<const DType> /*inputs*/, size_t /*output*/) {
  return constant_value(node).type().dtype;
}

void constant(Op& op) { op.set_output(computable(prim::constant(op.program(), constant_value(op.node())))); }

Weight fill_value(const Node& node) {
  return node.has("value") ? node.get<Weight>("value") : Weight(Tensor::of_floats({}, {0}));
}

DType fill_type(const Node& node, std::span<const DType> /*inputs*/, size_t /*output*/) {
  return fill_value(node).type().dtype;
}

void constant_of_shape(Op& op) {
  const Shape shape = args::read_list(op, 0);
  const Value value = computable(prim::constant(op.program(), fill_value(op.node())));
  require(value.size() == 1, "attribute 'value' must have one element, not {}", value.size());
  op.set_output(prim::broadcast(prim::reshape(value, {}), shape));
}

void integer_range(Op& op) {
  const int64_t start = args::read_int(op, 0);
  const int64_t limit = args::read_int(op, 1);
  const int64_t delta = args::read_int(op, 2);
  require(delta != 0, "the step is 0");
  uint64_t count = 0;
  if (delta > 0 && limit > start) count = (uint64_t(limit) - uint64_t(start) - 1) / uint64_t(delta) + 1;
  if (delta < 0 && limit < start) count = (uint64_t(start) - uint64_t(limit) - 1) / (0 - uint64_t(delta)) + 1;
  require(count <= INT64_MAX, "a range of {} elements is too large", count);
  Tensor values(DType::i64, {int64_t(count)});
  for (uint64_t i = 0; i < count; ++i) values.values<uint64_t>()[i] = uint64_t(start) + i * uint64_t(delta);
  op.set_output(prim::constant(op.program(), convert(values, op.input(0).dtype())));
}

void range(Op& op) {
  const Value start = args::scalar_input(op, 0);
  require_same_type(start, op.input(1));
  require_same_type(start, op.input(2));
  if (!is_float(start.dtype())) return integer_range(op);
  const double delta = args::read_double(op, 2);
  require(delta != 0, "the step is 0");
  const double count = std::ceil((args::read_double(op, 1) - args::read_double(op, 0)) / delta);
  require(count < 0x1p62, "the range has no finite length");
  const Value steps = cast(iota(op.program(), static_cast<int64_t>(std::max(count, 0.0))), start.dtype());
  op.set_output(start + steps * args::scalar_input(op, 2));
}

/// Compares `row + k` with `column` for every element of a matrix.
Value against_diagonal(BinaryOp comparison, bool swapped, Value matrix, int64_t k) {
  const int64_t rows = matrix.dim(-2);
  const int64_t columns = matrix.dim(-1);
  Value row = prim::reshape(iota(matrix.program(), rows), {rows, 1}) + double(std::clamp(k, -rows, columns));
  Value column = iota(matrix.program(), columns);
  if (rows + columns <= 1 << 24) {  // exact in float32, where the comparison fuses and no mask is stored
    row = prim::widen(row);
    column = prim::widen(column);
  }
  return swapped ? binary(comparison, column, row) : binary(comparison, row, column);
}

DType eye_type(const Node& node, std::span<const DType> inputs, size_t output) {
  return args::dtype_attribute(node, "dtype", like_input<0>(node, inputs, output));
}

void eye_like(Op& op) {
  const Value x = op.input(0);
  require(x.rank() == 2, "the input must be a matrix, but has shape {}", Listed{x.shape()});
  const DType type = args::dtype_attribute(op.node(), "dtype", x.dtype());
  const Value diagonal = against_diagonal(BinaryOp::equal, false, x, op.node().get_int("k", 0));
  op.set_output(cast(diagonal, is_narrow_float(type) ? DType::f32 : type));
}

void trilu(Op& op) {
  const Value x = op.input(0);
  require(x.rank() >= 2, "the input must have at least 2 axes, but has shape {}", Listed{x.shape()});
  const bool lower = op.node().get_int("upper", 1) == 0;
  const Value kept = against_diagonal(BinaryOp::less_equal, lower, x, args::read_int_or(op, 1, 0));
  op.set_output(where(kept, x, prim::scalar(x, 0)));
}

void one_hot(Op& op) {
  args::scalar_input(op, 1);
  const int64_t depth = op.read_ints(1).front();
  require(depth > 0, "the depth must be positive, not {}", depth);
  const Value values = op.input(2);
  require(values.shape() == Shape{2}, "the values must be a list of two, but have shape {}", Listed{values.shape()});
  const Value indices = cast(op.input(0), DType::i64);
  Shape shape = indices.shape();
  const int64_t axis = resolve_axis(op.node().get_int("axis", -1), indices.rank() + 1);
  shape.insert(shape.begin() + axis, 1);
  const Value hot = prim::reshape(where(indices < 0, indices + double(depth), indices), shape);
  const Value classes = prim::reshape(iota(op.program(), depth), args::with_dim(Shape(shape.size(), 1), axis, depth));
  op.set_output(
      where(binary(BinaryOp::equal, hot, classes), prim::slice(values, 0, 1, 1), prim::slice(values, 0, 0, 1)));
}

const OpFamily kFamily{
    {"Constant", constant, constant_type},
    {"ConstantOfShape", constant_of_shape, fill_type, inputs_at(0)},
    {"Range", range, like_input<0>, inputs_at(0, 1, 2)},
    {"EyeLike", eye_like, eye_type, inputs_at(0)},
    {"Trilu", trilu, like_input<0>, inputs_at(1)},
    {"OneHot", one_hot, like_input<2>, inputs_at(0, 1)},
};

}  // namespace
}  // namespace pdiff
