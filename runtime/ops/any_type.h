#pragma once

#include <cstdint>

#include "runtime/ops/core/builder.h"

// The arithmetic primitives for every element type. Float32 stays in primitives that fuse. Integers wrap around.
namespace pdiff::math {

/// Converts as `convert` does.
Value cast(Value x, DType to);
/// Narrow floats as float32, and other types unchanged.
Value computable(Value x);

/// Comparisons give booleans. Integer division truncates, and throws for a zero divisor.
Value binary(BinaryOp op, Value a, Value b);
Value unary(UnaryOp op, Value x);
/// A function that has no vector kernel, evaluated in float64.
Value map(Value x, double (*function)(double));
Value where(Value condition, Value a, Value b);
/// Along the last axis, which stays with size 1. An empty row gives the operation's identity.
Value reduce_rows(ReduceOp op, Value x);

Value filled(Value like, const Shape& shape, double value);
/// The int64 list 0, 1, ..., count - 1.
Value iota(Program& program, int64_t count);

inline Value operator+(Value a, Value b) { return binary(BinaryOp::add, a, b); }
inline Value operator-(Value a, Value b) { return binary(BinaryOp::sub, a, b); }
inline Value operator*(Value a, Value b) { return binary(BinaryOp::mul, a, b); }
inline Value operator/(Value a, Value b) { return binary(BinaryOp::div, a, b); }
inline Value operator<(Value a, Value b) { return binary(BinaryOp::less, a, b); }
inline Value operator+(Value a, double b) { return a + prim::scalar(a, b); }
inline Value operator*(Value a, double b) { return a * prim::scalar(a, b); }
inline Value operator/(Value a, double b) { return a / prim::scalar(a, b); }
inline Value operator<(Value a, double b) { return a < prim::scalar(a, b); }
inline Value operator>(Value a, double b) { return prim::scalar(a, b) < a; }

}  // namespace pdiff::math
