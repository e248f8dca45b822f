// The primitives that compute.

#include <algorithm>
#include <limits>
#include <utility>

#include "runtime/graph/error.h"
#include "runtime/ops/core/program.h"

namespace pdiff::prim {
namespace {

using Kind = Instruction::Kind;

void require_float32(Value x) {
  require(x.dtype() == DType::f32, "expected a float tensor, not {}", name_of(x.dtype()));
}

Value pointwise(Instruction instruction, std::initializer_list<Value> operands) {
  Shape shape;
  for (const Value operand : operands) {
    require_float32(operand);
    shape = broadcast_shapes(shape, operand.shape());
  }
  for (const Value operand : operands) instruction.inputs.push_back(broadcast(operand, shape).id());
  return operands.begin()->program().emit(std::move(instruction), {{DType::f32, std::move(shape)}})[0];
}

Shape with_matrix(Shape batch, int64_t rows, int64_t cols) {
  batch.insert(batch.end(), {rows, cols});
  return batch;
}

Shape batch_of(Value x) {
  require_float32(x);
  require(x.rank() >= 2, "shape {} is not a matrix", Listed{x.shape()});
  return {x.shape().begin(), x.shape().end() - 2};
}

/// For a result that is always one of its operands' values.
Value chosen_from(Value result, std::initializer_list<Value> operands) {
  const Rounding& exact_in = buffer_of(*operands.begin()).exact_in;
  if (std::ranges::all_of(operands, [&](Value x) { return buffer_of(x).exact_in == exact_in; })) {
    record_of(result).exact_in = exact_in;
  }
  return result;
}

/// The stored weight, if `x` is all of one after a rounding to a float format; otherwise absent.
Value before_rounding(Value x) {
  Program& program = x.program();
  const ValueRecord& buffer = buffer_of(x);
  if (!program.simplify || !buffer.weight || buffer.producer < 0) return {};
  const Instruction& made = program.instructions[buffer.producer];
  if (made.kind != Kind::round || made.rounding.kind != Rounding::Kind::floating) return {};
  const ValueId source = made.inputs[0];
  if (program.buffer_of(source).producer >= 0 || !program.values[source].layout.is_dense()) return {};
  const Layout& view = record_of(x).layout;
  int64_t distinct = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) distinct *= view.strides[axis] != 0 ? view.shape[axis] : 1;
  return distinct == buffer.size ? program.add_same_view(x.id(), source) : Value{};
}

Value emit_matmul(Instruction matmul, Value a, Value b, TensorType result) {
  for (const Value operand : {a, b}) {
    const size_t side = matmul.inputs.size();
    const Value stored = side == 1 && matmul.patches ? Value{} : before_rounding(operand);
    if (stored) matmul.rounded_operands[side] = record_of(operand).buffer;
    matmul.inputs.push_back((stored ? stored : operand).id());
  }
  return a.program().emit(std::move(matmul), {std::move(result)})[0];
}

}  // namespace

Value unary(UnaryOp op, Value x) {
  const Value result = pointwise({.kind = Kind::unary, .unary = op}, {x});
  const Rounding& exact_in = buffer_of(x).exact_in;
  const bool symmetric =
      exact_in.kind == Rounding::Kind::floating && exact_in.format.specials == kernels::Specials::ieee;
  if (symmetric && (op == UnaryOp::neg || op == UnaryOp::abs || op == UnaryOp::relu))
    record_of(result).exact_in = exact_in;
  return result;
}

Value binary(BinaryOp op, Value a, Value b) { return pointwise({.kind = Kind::binary, .binary = op}, {a, b}); }

Value select(Value condition, Value a, Value b) {
  return chosen_from(pointwise({.kind = Kind::select}, {condition, a, b}), {a, b});
}

Value clamp(Value x, Value low, Value high) {
  require(low.size() == 1 && high.size() == 1, "each bound must be a single value");
  return chosen_from(pointwise({.kind = Kind::clamp}, {x, reshape(low, {}), reshape(high, {})}), {x, low, high});
}

Value round(Value x, const Rounding& rounding) {
  Rounding saturating = rounding;
  saturating.saturate = true;
  const Rounding& exact_in = buffer_of(x).exact_in;
  if (rounding.kind == Rounding::Kind::none) return x;
  if (x.program().simplify && (exact_in == rounding || exact_in == saturating)) return x;
  const Value result = pointwise({.kind = Kind::round, .rounding = rounding}, {x});
  record_of(result).exact_in = rounding;
  return result;
}

Value reduce_rows(ReduceOp op, Value x) {
  require_float32(x);
  if (x.dim(-1) == 1) return x;
  Shape shape = x.shape();
  shape.back() = 1;
  if (x.dim(-1) == 0) {
    using Limits = std::numeric_limits<double>;
    if (op == ReduceOp::sum || op == ReduceOp::mean) {
      return broadcast(scalar(x, op == ReduceOp::sum ? 0 : Limits::quiet_NaN()), shape);
    }
    return broadcast(scalar(x, op == ReduceOp::min ? Limits::infinity() : -Limits::infinity()), shape);
  }
  return x.program().emit({.kind = Kind::reduce, .inputs = {x.id()}, .reduce = op},
                          {{DType::f32, std::move(shape)}})[0];
}

Value softmax_rows(Value x) {
  require(x.rank() > 0, "a softmax needs an axis");
  return pointwise({.kind = Kind::softmax}, {x});
}

Value matmul(Value a, Value b, const kernels::Summation& summation, DType result) {
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  const int64_t m = a.dim(-2);
  const int64_t k = a.dim(-1);
  const int64_t n = b.dim(-1);
  require(b.dim(-2) == k, "cannot multiply shapes {} and {}", Listed{a.shape()}, Listed{b.shape()});
  // A weight that all batches share is packed once, for one tall product.
  if (const int64_t batches = element_count(batch);
      batches > 1 && b.size() == k * n && buffer_of(b).fixed && k * n > 0) {
    const Value tall = matmul(reshape(a, {batches * m, k}), reshape(b, {k, n}), summation, result);
    return reshape(tall, with_matrix(batch, m, n));
  }
  return emit_matmul({.kind = Kind::matmul, .summation = summation}, broadcast(a, with_matrix(batch, m, k)),
                     broadcast(b, with_matrix(batch, k, n)), {result, with_matrix(batch, m, n)});
}

Value matmul_patches(Value a, Value source, int64_t n, PatchSource patches, const kernels::Summation& summation,
                     DType result) {
  require_float32(source);
  return emit_matmul({.kind = Kind::matmul, .summation = summation, .patches = std::move(patches)}, a, dense(source),
                     {result, with_matrix(batch_of(a), a.dim(-2), n)});
}

std::vector<Value> compute_many(Program& program, const std::vector<Value>& inputs, std::vector<TensorType> outputs,
                                Computation computation) {
  Instruction instruction{.kind = Kind::compute, .computation = std::move(computation)};
  for (const Value input : inputs) instruction.inputs.push_back(input ? dense(input).id() : kNoValue);
  return program.emit(std::move(instruction), std::move(outputs));
}

Value compute(const std::vector<Value>& inputs, TensorType output, Computation computation) {
  return compute_many(inputs.front().program(), inputs, {std::move(output)}, std::move(computation))[0];
}

Value compute_blocks(const std::vector<Value>& inputs, Shape shape, BlockComputation computation) {
  Instruction instruction{.kind = Kind::blocks, .block_computation = std::move(computation)};
  for (const Value input : inputs) instruction.inputs.push_back(dense(input).id());
  return inputs.front().program().emit(std::move(instruction), {{DType::f32, std::move(shape)}})[0];
}

}  // namespace pdiff::prim
