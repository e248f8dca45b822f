#include "runtime/ops/nn/support.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace pdiff::nn {

Value operator+(Value a, Value b) { return prim::binary(BinaryOp::add, a, b); }
Value operator-(Value a, Value b) { return prim::binary(BinaryOp::sub, a, b); }
Value operator*(Value a, Value b) { return prim::binary(BinaryOp::mul, a, b); }
Value operator/(Value a, Value b) { return prim::binary(BinaryOp::div, a, b); }
Value operator*(Value a, double factor) { return factor == 1 ? a : a * prim::scalar(a, factor); }

Value with_rank(Value x, int64_t rank, std::string_view what) {
  if (x) require(x.rank() == rank, "{} must have rank {}, but has shape {}", what, rank, Listed{x.shape()});
  return x;
}

Value with_shape(Value x, const Shape& shape, std::string_view what) {
  if (x) require(x.shape() == shape, "{} must have shape {}, not {}", what, Listed{shape}, Listed{x.shape()});
  return x;
}

Value with_type(Value x, DType dtype, std::string_view what) {
  if (x) require(x.dtype() == dtype, "{} must be {}, not {}", what, name_of(dtype), name_of(x.dtype()));
  return x;
}

Value fitting(Value x, const Shape& shape, std::string_view what) {
  if (!x) return x;
  const auto fits = [](int64_t from, int64_t to) { return from == 1 || from == to; };
  require(x.rank() <= std::ssize(shape) && std::equal(x.shape().rbegin(), x.shape().rend(), shape.rbegin(), fits),
          "{} has shape {}, which does not broadcast to {}", what, Listed{x.shape()}, Listed{shape});
  return x;
}

Value float_input(const Op& op, size_t index) {
  const Value x = op.input(index);
  require(x.dtype() == DType::f32, "input {} is {}; only floats of up to 32 bits are supported", index,
          name_of(x.dtype()));
  return x;
}

int64_t positive_attribute(const Node& node, std::string_view name, std::optional<int64_t> fallback) {
  const int64_t value = fallback ? node.get_int(name, *fallback) : node.get<int64_t>(name);
  require(value >= 1 && value <= INT32_MAX, "attribute '{}' is {}, but must be from 1 to {}", name, value, INT32_MAX);
  return value;
}

size_t choice(const Node& node, std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string value = node.get_string(name, *choices.begin());
  const auto* found = std::ranges::find(choices, value);
  require(found != choices.end(), "attribute '{}' has the unsupported value '{}'", name, value);
  return found - choices.begin();
}

void refuse_inputs(const Op& op, std::initializer_list<size_t> indices, std::string_view what) {
  for (const size_t index : indices) require(!op.optional_input(index), "input {} ({}) is not supported", index, what);
}

Shape dims(Value x, int64_t begin, int64_t end) {
  end = std::min(end, x.rank());
  require(begin >= 0 && begin <= end, "shape {} has too few axes", Listed{x.shape()});
  return {x.shape().begin() + begin, x.shape().begin() + end};
}

int64_t extent(Value x, int64_t begin, int64_t end) { return element_count(dims(x, begin, end)); }

Shape joined(Shape head, const Shape& tail) {
  for (const int64_t size : tail) head.push_back(size);
  return head;
}

Shape with_sizes(Value x, int64_t begin, int64_t end, const Shape& sizes) {
  return joined(joined(dims(x, 0, begin), sizes), dims(x, end));
}

Value permute(Value x, std::initializer_list<int64_t> permutation) {
  return prim::transpose(x, {permutation.begin(), permutation.size()});
}

Value along_axis(Value vector, int64_t axis, int64_t rank) {
  if (!vector) return vector;
  Shape shape(rank, 1);
  shape[resolve_axis(axis, rank)] = vector.size();
  return prim::reshape(vector, shape);
}

Value concat(std::initializer_list<Value> parts, int64_t axis) {
  return prim::concat({parts.begin(), parts.size()}, axis);
}

Value stack(std::vector<Value> parts, int64_t axis) {
  for (Value& part : parts) part = prim::reshape(part, with_sizes(part, axis, axis, {1}));
  return prim::concat(parts, axis);
}

Value pick(Value x, int64_t axis, int64_t index) {
  return prim::reshape(prim::slice(x, axis, index, 1), with_sizes(x, axis, axis + 1, {}));
}

Value repeat_each(Value x, int64_t axis, int64_t times) {
  const Value repeated = prim::broadcast(prim::reshape(x, with_sizes(x, axis + 1, axis + 1, {1})),
                                         with_sizes(x, axis + 1, axis + 1, {times}));
  return prim::reshape(repeated, with_sizes(x, axis, axis + 1, {x.dim(axis) * times}));
}

Value cast(const Op& op, Value x, DType to) {
  if (x.dtype() == to) return x;
  if (to == DType::f32) return prim::widen(x);
  return op.call("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
}

Value positions(const Op& op, int64_t count) {
  constexpr int64_t kExactCount = int64_t{1} << 24;
  require(count <= kExactCount, "{} positions are above the limit of {}", count, kExactCount);
  Tensor values(DType::f32, {count});
  std::iota(values.values<float>().begin(), values.values<float>().end(), 0.0F);
  return prim::constant(op.program(), values);
}

Value plus(const Op& op, Value x, Value bias) {
  if (!bias) return x;
  return x.dtype() == DType::f32 ? x + bias : op.call("Add", {x, bias});
}

Value activate(const Op& op, std::string_view name, Value x, const std::vector<float>& parameters) {
  if (name == "Clip") {
    require(parameters.size() == 2, "activation Clip needs two parameters");
    return op.call(name, {x, prim::scalar(x, parameters[0]), prim::scalar(x, parameters[1])});
  }
  constexpr std::array<std::string_view, 11> kKnown{"Identity",        "Relu",        "Tanh",      "Sigmoid",
                                                    "LeakyRelu",       "HardSigmoid", "HardSwish", "Elu",
                                                    "ThresholdedRelu", "Softsign",    "Softplus"};
  require(std::ranges::contains(kKnown, name), "activation '{}' is not supported", name);
  std::vector<Attribute> attributes;
  if (!parameters.empty()) attributes.push_back({"alpha", parameters[0]});
  if (parameters.size() > 1) attributes.push_back({"beta", parameters[1]});
  return op.call(name, {x}, attributes);
}

Value reduce_last(const Op& op, std::string_view reduction, Value x) {
  return op.call(reduction, {x, int_vector(op, {-1})});
}

Value padded_to(Value x, int64_t axis, int64_t size, double filler) {
  if (size <= x.dim(axis)) return x;
  Shape rest = x.shape();
  rest[resolve_axis(axis, x.rank())] = size - x.dim(axis);
  return concat({x, prim::broadcast(prim::scalar(x, filler), rest)}, axis);
}

Value int_vector(const Op& op, const Shape& values) {
  return prim::constant(op.program(), Tensor::of_ints({std::ssize(values)}, values));
}

DType type_attribute(const Node& node, std::string_view name, DType fallback) {
  const int64_t code = node.get_int(name, 0);
  return code == 0 ? fallback : dtype_from_onnx(code);
}

Value rounded_to(Value x, DType dtype) {
  const auto format = format_of(dtype);
  return format ? prim::round(x, Rounding::to(*format)) : x;
}

void require_default(const Node& node, std::string_view name, int64_t value) {
  const int64_t given = node.get_int(name, value);
  require(given == value, "attribute '{}' has the unsupported value {}", name, given);
}

}  // namespace pdiff::nn
