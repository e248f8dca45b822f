#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/ops/core/op.h"
#include "runtime/ops/core/registry.h"

// Reading and checking what a node says. Everything here throws an Error for a malformed node.
namespace pdiff::args {

/// An input that must be float32 or float64.
Value float_input(const Op& op, size_t index);
/// An input that must be of an integer type.
Value integer_input(const Op& op, size_t index);
/// An input of one element, as rank 0.
Value scalar_input(const Op& op, size_t index);

int64_t read_int(const Op& op, size_t index);
int64_t read_int_or(const Op& op, size_t index, int64_t fallback);
double read_double(const Op& op, size_t index);
std::vector<int64_t> read_list(const Op& op, size_t index);

/// A list that is an input in newer opsets and an attribute in older ones.
std::optional<std::vector<int64_t>> ints(const Op& op, size_t index, std::string_view attribute);

/// The position of a string attribute among its legal values, of which the first is the default.
size_t choice(const Node& node, std::string_view attribute, std::initializer_list<std::string_view> values);

DType dtype_attribute(const Node& node, std::string_view attribute, DType fallback);

/// Each in [0, rank), and none twice.
std::vector<int64_t> resolve_axes(std::vector<int64_t> axes, int64_t rank);
/// 0, 1, ..., rank - 1.
std::vector<int64_t> all_axes(int64_t rank);

/// An index in [0, size), from one that may count from the end.
int64_t resolve_index(int64_t index, int64_t size);

int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);

/// The number of elements in the axes from `begin` up to `end`.
int64_t size_between(const Shape& shape, int64_t begin, int64_t end);
Shape with_dim(Shape shape, int64_t axis, int64_t size);

}  // namespace pdiff::args
