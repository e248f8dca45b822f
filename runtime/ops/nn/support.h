#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "kernels/counts.h"
#include "runtime/ops/core/op.h"
#include "runtime/ops/core/registry.h"

// What the neural and quantized operators share. `what` names an operand in messages.
namespace pdiff::nn {

// Float32 or float64 arithmetic is written with `Op::call`; these are for float32 alone.
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator*(Value a, double factor);

/// An absent value passes these checks. Each returns its operand.
Value with_rank(Value x, int64_t rank, std::string_view what);
Value with_shape(Value x, const Shape& shape, std::string_view what);
Value with_type(Value x, DType dtype, std::string_view what);

/// Checks that `x` broadcasts to `shape` without enlarging it.
Value fitting(Value x, const Shape& shape, std::string_view what);

/// A required float32 input.
Value float_input(const Op& op, size_t index);

/// An integer attribute from 1 to 2^31. Without a fallback it is required.
int64_t positive_attribute(const Node& node, std::string_view name, std::optional<int64_t> fallback = {});

/// The position of a string attribute among `choices`, the first of which is the default.
size_t choice(const Node& node, std::string_view name, std::initializer_list<std::string_view> choices);

/// Refuses the node if it has any of these inputs.
void refuse_inputs(const Op& op, std::initializer_list<size_t> indices, std::string_view what);

/// The sizes of the axes from `begin` up to `end`, and their product.
Shape dims(Value x, int64_t begin, int64_t end = kMaxRank);
int64_t extent(Value x, int64_t begin, int64_t end = kMaxRank);
Shape joined(Shape head, const Shape& tail);
/// The shape of `x`, with other sizes in place of those from `begin` up to `end`.
Shape with_sizes(Value x, int64_t begin, int64_t end, const Shape& sizes);

Value permute(Value x, std::initializer_list<int64_t> permutation);
/// A vector laid along one axis of a tensor of this rank, so that it broadcasts along the others.
Value along_axis(Value vector, int64_t axis, int64_t rank);
Value concat(std::initializer_list<Value> parts, int64_t axis);
/// Joins values of one shape along a new axis.
Value stack(std::vector<Value> parts, int64_t axis);
/// One index of an axis, which goes.
Value pick(Value x, int64_t axis, int64_t index);
/// Repeats each index of an axis in place.
Value repeat_each(Value x, int64_t axis, int64_t times);
Value cast(const Op& op, Value x, DType to);
/// The float32 vector 0, 1, ..., count - 1.
Value positions(const Op& op, int64_t count);
/// x + bias, or x if there is none.
Value plus(const Op& op, Value x, Value bias);
/// The activation that onnxruntime fused into a node. Its parameters are alpha and beta, or Clip's bounds.
Value activate(const Op& op, std::string_view name, Value x, const std::vector<float>& parameters);
/// A standard reduction along the last axis, which stays with size 1.
Value reduce_last(const Op& op, std::string_view reduction, Value x);
/// `x`, followed along `axis` by as many fillers as reach `size`.
Value padded_to(Value x, int64_t axis, int64_t size, double filler);
Value int_vector(const Op& op, const Shape& values);

/// An attribute that names an element type; 0 means `fallback`.
DType type_attribute(const Node& node, std::string_view name, DType fallback);
/// Rounds to a narrow float type, and leaves values alone for any other.
Value rounded_to(Value x, DType dtype);

/// Refuses a node whose integer attribute is not at its default.
void require_default(const Node& node, std::string_view name, int64_t value = 0);

/// Calls `visitor` with a double for float64, and otherwise with a float.
template <class Visitor>
void visit_float(DType dtype, const Visitor& visitor) {
  dtype == DType::f64 ? visitor(double{}) : visitor(float{});
}

}  // namespace pdiff::nn
