#include "runtime/ops/arguments.h"

#include <algorithm>
#include <numeric>

namespace pdiff::args {

Value float_input(const Op& op, size_t index) {
  const Value x = op.input(index);
  require(is_float(x.dtype()), "input {} must be of a float type, not {}", index, name_of(x.dtype()));
  return x;
}

Value integer_input(const Op& op, size_t index) {
  const Value x = op.input(index);
  require(is_integer(x.dtype()), "input {} must be of an integer type, not {}", index,
          name_of(op.declared_type(index)));
  return x;
}

Value scalar_input(const Op& op, size_t index) {
  const Value x = op.input(index);
  require(x.size() == 1, "input {} must be a scalar, but has shape {}", index, Listed{x.shape()});
  return prim::reshape(x, {});
}

int64_t read_int(const Op& op, size_t index) {
  integer_input(op, index);
  scalar_input(op, index);
  return op.read_ints(index).front();
}

int64_t read_int_or(const Op& op, size_t index, int64_t fallback) {
  return op.optional_input(index) ? read_int(op, index) : fallback;
}

double read_double(const Op& op, size_t index) {
  scalar_input(op, index);
  return op.read_doubles(index).front();
}

std::optional<std::vector<int64_t>> ints(const Op& op, size_t index, std::string_view attribute) {
  if (op.optional_input(index)) return read_list(op, index);
  if (op.node().has(attribute)) return op.node().get_ints(attribute);
  return std::nullopt;
}

std::vector<int64_t> read_list(const Op& op, size_t index) {
  const Value list = integer_input(op, index);
  require(list.rank() <= 1, "input {} must be a list, but has shape {}", index, Listed{list.shape()});
  return op.read_ints(index);
}

size_t choice(const Node& node, std::string_view attribute, std::initializer_list<std::string_view> values) {
  const std::string value = node.get_string(attribute, *values.begin());
  const auto* found = std::ranges::find(values, value);
  require(found != values.end(), "attribute '{}' has the unknown value '{}'", attribute, value);
  return found - values.begin();
}

DType dtype_attribute(const Node& node, std::string_view attribute, DType fallback) {
  return node.has(attribute) ? dtype_from_onnx(node.get<int64_t>(attribute)) : fallback;
}

std::vector<int64_t> resolve_axes(std::vector<int64_t> axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = resolve_axis(axis, rank);
    require(!seen[axis], "axis {} is listed twice", axis);
    seen[axis] = true;
  }
  return axes;
}

std::vector<int64_t> all_axes(int64_t rank) {
  std::vector<int64_t> axes(rank);
  std::ranges::iota(axes, 0);
  return axes;
}

int64_t resolve_index(int64_t index, int64_t size) {
  require(index >= -size && index < size, "index {} is out of range for an axis of size {}", index, size);
  return index < 0 ? index + size : index;
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "the size {} + {} overflows", a, b);
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  require(!__builtin_mul_overflow(a, b, &product), "the size {} x {} overflows", a, b);
  return product;
}

int64_t size_between(const Shape& shape, int64_t begin, int64_t end) {
  return element_count(std::span(shape).subspan(begin, end - begin));
}

Shape with_dim(Shape shape, int64_t axis, int64_t size) {
  shape[resolve_axis(axis, std::ssize(shape))] = size;
  return shape;
}

}  // namespace pdiff::args
