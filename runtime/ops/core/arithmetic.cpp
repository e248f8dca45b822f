// The primitives that compute.

#include <algorithm>
#include <limits>
#include <utility>

#include "runtime/graph/convert.h"
#include "runtime/graph/error.h"
#include "runtime/ops/core/program.h"

namespace pdiff::prim {
namespace {

using Kind = Instruction::Kind;

ValueRecord& record_of(Value x) { return x.program().values[x.id()]; }
const ValueRecord& buffer_of(Value x) { return x.program().buffer_of(x.id()); }

void require_float32(Value x) {
  require(x.dtype() == DType::f32, "expected a float tensor, not {}", name_of(x.dtype()));
}

Value pointwise(Instruction instruction, std::initializer_list<Value> operands) {
  Shape shape;
  for (const Value operand : operands) {
    if (instruction.kind != Kind::load) require_float32(operand);
    shape = broadcast_shapes(shape, operand.shape());
  }
  for (const Value operand : operands) instruction.inputs.push_back(broadcast(operand, shape).id());
  return operands.begin()->program().emit(std::move(instruction), {{DType::f32, std::move(shape)}})[0];
}

/// The view that `x` takes of its buffer, taken of a dense value of that buffer's size.
Value same_view(Value x, Value of) {
  Layout layout = record_of(x).layout;
  layout.offset += record_of(of).layout.offset;
  return x.program().add_view(record_of(of).buffer, std::move(layout));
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
  const Value result = pointwise({.kind = Kind::select}, {condition, a, b});
  if (buffer_of(a).exact_in == buffer_of(b).exact_in) record_of(result).exact_in = buffer_of(a).exact_in;
  return result;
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

Value widen(Value x) {
  if (x.dtype() == DType::f32) return x;
  if (const ValueId origin = buffer_of(x).narrowed_from; origin != kNoValue && x.program().simplify) {
    return same_view(x, {x.program(), origin});
  }
  const Value result = pointwise({.kind = Kind::load}, {x});
  if (const auto format = format_of(x.dtype())) record_of(result).exact_in = Rounding::to(*format);
  return result;
}

Value narrow(Value x, DType dtype) {
  require_float32(x);
  if (dtype == DType::f32) return x;
  x = dense(x);
  const Value result = compute({x}, {dtype, x.shape()}, [dtype](auto in, auto out) { out[0] = convert(in[0], dtype); });
  record_of(result).narrowed_from = x.id();
  return result;
}

Value dequantize(const Dequantized& parts) {
  const Value codes = dense(parts.codes);
  const Value result = binary(BinaryOp::mul, codes, broadcast(parts.scale, codes.shape()));
  record_of(result).dequantized = static_cast<int32_t>(codes.program().dequantized.size());
  codes.program().dequantized.push_back({codes, parts.range, parts.scale});
  return result;
}

std::optional<Dequantized> as_dequantized(Value x) {
  const ValueRecord& buffer = buffer_of(x);
  if (buffer.dequantized < 0) return std::nullopt;
  const Dequantized parts = x.program().dequantized[buffer.dequantized];
  Shape scale_shape(x.rank(), 1);
  if (const int64_t channels = parts.scale.size(); channels != 1) {
    const Shape& sizes = parts.scale.shape();
    const auto channel = std::find(sizes.begin(), sizes.end(), channels);
    if (channel == sizes.end()) return std::nullopt;
    // The view must keep the channels whole and on an axis of their own: every other axis stays within a channel or
    // steps over all of them.
    const int64_t stride = buffer.layout.strides.end()[channel - sizes.end()];
    const Layout& view = record_of(x).layout;
    int64_t reach = view.offset % (stride * channels);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (view.strides[axis] < 0) return std::nullopt;
      if (view.strides[axis] == stride && view.shape[axis] == channels) {
        scale_shape[axis] = channels;
      } else {
        reach += view.strides[axis] % (stride * channels) * (view.shape[axis] - 1);
      }
    }
    if (reach >= stride || element_count(scale_shape) != channels) return std::nullopt;
  }
  return Dequantized{same_view(x, parts.codes), parts.range, reshape(parts.scale, std::move(scale_shape))};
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
  const std::vector<ValueId> inputs{broadcast(a, with_matrix(batch, m, k)).id(),
                                    broadcast(b, with_matrix(batch, k, n)).id()};
  return a.program().emit({.kind = Kind::matmul, .inputs = inputs, .summation = summation},
                          {{result, with_matrix(batch, m, n)}})[0];
}

Value matmul_patches(Value a, Value source, int64_t n, PatchSource patches, const kernels::Summation& summation,
                     DType result) {
  require_float32(source);
  Shape shape = with_matrix(batch_of(a), a.dim(-2), n);
  return a.program().emit({.kind = Kind::matmul,
                           .inputs = {a.id(), dense(source).id()},
                           .summation = summation,
                           .patches = std::move(patches)},
                          {{result, std::move(shape)}})[0];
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

}  // namespace pdiff::prim
