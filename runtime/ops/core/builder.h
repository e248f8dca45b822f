#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "kernels/gemm.h"
#include "kernels/tile.h"
#include "runtime/graph/graph.h"

namespace pdiff {

using kernels::BinaryOp;
using kernels::ReduceOp;
using kernels::Rounding;
using kernels::UnaryOp;

struct Program;

/// A tensor of known type and shape in a program under construction. A default one stands for "absent".
class Value {
 public:
  Value() = default;
  Value(Program& program, int32_t id) : program_(&program), id_(id) {}

  explicit operator bool() const { return program_ != nullptr; }
  Program& program() const { return *program_; }
  int32_t id() const { return id_; }

  DType dtype() const;
  const Shape& shape() const;
  int64_t rank() const { return std::ssize(shape()); }
  int64_t size() const;
  /// Negative axes count from the end. Throws if out of range.
  int64_t dim(int64_t axis) const;

 private:
  Program* program_ = nullptr;
  int32_t id_ = -1;
};

/// An axis in [0, rank), from one that may count from the end. Throws if out of range.
int64_t resolve_axis(int64_t axis, int64_t rank);

}  // namespace pdiff

// The primitives that operators are written in. Each checks its operands and throws an Error on a mismatch.
// The executor fuses all of them but `compute`, so prefer the others.
namespace pdiff::prim {

Value constant(Program& program, Tensor tensor);
Value constant(Program& program, const Weight& weight);
/// A rank-0 constant with the type of `like`.
Value scalar(Value like, double value);

/// The elements themselves, for a shape or a branch that depends on them. Where they depend on the graph's inputs,
/// the program so far runs first and the operator is then lowered again.
Tensor read(Value x);

// Views, of any type. They copy nothing where strides can express them.

Value reshape(Value x, Shape shape);
Value transpose(Value x, std::span<const int64_t> permutation);
Value swap_axes(Value x, int64_t a, int64_t b);
Value slice(Value x, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
Value broadcast(Value x, const Shape& shape);
/// The same elements, adjacent and in row-major order.
Value dense(Value x);

Value concat(std::span<const Value> parts, int64_t axis);
/// ONNX's Gather, with int64 or int32 indices. An index out of range throws when it runs.
Value gather(Value x, Value indices, int64_t axis);

// Float32 arithmetic. Operands broadcast.

Value unary(UnaryOp op, Value x);
Value binary(BinaryOp op, Value a, Value b);
Value select(Value condition, Value a, Value b);
/// min(max(x, low), high), with bounds of one element.
Value clamp(Value x, Value low, Value high);
Value round(Value x, const Rounding& rounding);
/// Along the last axis, which stays with size 1.
Value reduce_rows(ReduceOp op, Value x);
Value softmax_rows(Value x);

/// Any type as float32, less a zero point.
Value widen(Value x, int32_t zero_point = 0);
/// Stores float32 values, plus a zero point, that `dtype` holds exactly, such as a comparison's or a quantizer's.
/// Widening them again is free, so masks and Q/DQ pairs stay within one fused kernel.
Value narrow(Value x, DType dtype, int32_t zero_point = 0);

/// Float32 integers, with the zero point already subtracted, and their scale.
struct Dequantized {
  Value codes;
  kernels::IntegerRange range;  // holds every code, and is at most 65536 wide
  Value scale;                  // broadcasts to the shape of `codes`
};

/// codes * scale, remembered as such.
Value dequantize(const Dequantized& parts);
/// The parts of a result of `dequantize`, or of a view of one, if its scale is per tensor or along one axis.
/// The scale has the rank of `x`.
std::optional<Dequantized> as_dequantized(Value x);
/// round(x / scale), if `x` was dequantized with this one scale from codes in `range`; otherwise absent.
Value known_codes(Value x, Value scale, kernels::IntegerRange range);

/// [..., m, k] times [..., k, n] in float32; the leading axes broadcast. An exact sum may be asked for as int64.
Value matmul(Value a, Value b, const kernels::Summation& summation = {}, DType result = DType::f32);

/// Makes a block of the k x n right operand of one batch from a dense float32 tensor; see kernels::BlockSource.
using PatchSource =
    std::function<kernels::ConstMatrix(const float* source, int64_t batch, kernels::Block block, float* scratch)>;

/// [..., m, k] times a [..., k, n] operand that never exists whole, as in a convolution.
Value matmul_patches(Value a, Value source, int64_t n, PatchSource patches, const kernels::Summation& summation = {},
                     DType result = DType::f32);

/// Reads dense inputs and fills outputs that are allocated but uninitialized. An absent input is an undefined tensor.
/// It runs later, maybe many times: capture by value, and never a Value. It is skipped if every output is empty.
using Computation = std::function<void(std::span<const Tensor> inputs, std::span<Tensor> outputs)>;

std::vector<Value> compute_many(Program& program, const std::vector<Value>& inputs, std::vector<TensorType> outputs,
                                Computation computation);
/// With one output. The first input must be present.
Value compute(const std::vector<Value>& inputs, TensorType output, Computation computation);

/// A `Computation` that fills a float32 [batches, rows, cols] result and hands each finished block to `finish`, if
/// that is set. What follows it is then fused to it, as to a product.
using BlockComputation = std::function<void(std::span<const Tensor> inputs, float* result, kernels::BlockSink finish)>;

Value compute_blocks(const std::vector<Value>& inputs, Shape shape, BlockComputation computation);

}  // namespace pdiff::prim
