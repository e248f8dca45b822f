#include "runtime/passes/rope/angle_tracer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "runtime/graph/convert.h"
#include "runtime/ops/core/builder.h"
#include "runtime/passes/core/inference.h"
#include "runtime/passes/core/operators.h"
#include "runtime/passes/patterns/match.h"

namespace pdiff::passes {
namespace {

constexpr int kMaxDepth = 64;
constexpr int64_t kMaxTableElements = int64_t{1} << 28;
constexpr int64_t kColumns = Tabulated::kColumns;
constexpr int64_t kRepeated = Tabulated::kRepeated;

int64_t stored_size(const Tabulated& x, size_t axis) { return x.values.shape()[axis + 1]; }

Tensor ints(const std::vector<int64_t>& values) { return Tensor::of_ints({std::ssize(values)}, values); }

Tensor expanded(const Tensor& values, const Shape& shape) {
  require(element_count(shape) <= kMaxTableElements, "its table would be larger than 1 GiB");
  return values.shape() == shape ? values : evaluate_op("Expand", {values, ints(shape)});
}

/// `order` names an axis of x for each axis of the result, or -1 for a new one of size 1.
Tabulated arranged(const Tabulated& x, const std::vector<int64_t>& order) {
  Tabulated result{x.positions};
  std::vector<int64_t> permutation{0};
  Shape shape{x.values.shape()[0]};
  for (const int64_t axis : order) {
    result.roles.push_back(axis < 0 ? kColumns : x.roles.at(axis));
    shape.push_back(axis < 0 ? 1 : stored_size(x, axis));
    if (axis >= 0) permutation.push_back(axis + 1);
  }
  Tensor moved = x.values;
  if (!std::ranges::is_sorted(permutation)) moved = evaluate_op("Transpose", {moved}, {{"perm", permutation}});
  result.values = moved.view(shape);
  return result;
}

Tabulated with_rank(const Tabulated& x, int64_t rank) {
  std::vector<int64_t> order(rank);
  std::ranges::iota(order, std::ssize(x.roles) - rank);
  return arranged(x, order);
}

/// Where another operand's positions run along a column axis, the columns must all be alike.
void collapse(Tabulated& x, int64_t axis) {
  const Tensor first = evaluate_op("Slice", {x.values, ints({0}), ints({1}), ints({axis + 1})});
  const Tensor repeated = expanded(first, x.values.shape());
  require(std::memcmp(repeated.bytes(), x.values.bytes(), repeated.byte_size()) == 0,
          "its frequencies change from one position to the next");
  x.values = first;
}

/// Brings operands of the result's rank to the same roles and stored shape, but along `free_axis`.
Tabulated align(std::vector<Tabulated>& operands, const Sizes& shape, int64_t free_axis = -1) {
  Tabulated result;
  Shape stored{1};
  for (const Tabulated& operand : operands) {
    if (operand.positions == nullptr) continue;
    require(result.positions == nullptr || result.positions == operand.positions,
            "its angle depends on both '{}' and '{}'", operand.positions->name,
            (result.positions ? result : operand).positions->name);
    result.positions = operand.positions;
    stored[0] = operand.values.shape()[0];
  }
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    int64_t role = shape[axis].is_fixed() ? kColumns : kRepeated;
    for (const Tabulated& operand : operands) {
      if (operand.roles[axis] < 0) continue;
      role = operand.roles[axis];
      require(axis != free_axis && shape[axis] == result.positions->dim(role), "its positions are joined or repeated");
    }
    for (Tabulated& operand : operands) {
      require(operand.roles[axis] < 0 || operand.roles[axis] == role, "its angle depends on two positions at once");
      if (role != kColumns && stored_size(operand, axis) != 1) collapse(operand, axis);
    }
    require(role < 0 || !std::ranges::contains(result.roles, role), "its angle depends on two positions at once");
    require(axis != free_axis || role == kColumns, "it joins parts whose sizes are not fixed");
    result.roles.push_back(role);
    stored.push_back(role == kColumns ? shape[axis].value() : 1);
  }
  for (Tabulated& operand : operands) {
    if (free_axis >= 0) stored[free_axis + 1] = stored_size(operand, free_axis);
    operand.values = expanded(operand.values, stored);
  }
  return result;
}

Tabulated combined(const Node& node, std::vector<Tabulated> operands, const Sizes& shape, int64_t free_axis = -1) {
  Tabulated result = align(operands, shape, free_axis);
  std::vector<Tensor> tensors;
  tensors.reserve(operands.size());
  for (const Tabulated& operand : operands) tensors.push_back(operand.values);
  result.values = evaluate_node(node, tensors).front();
  return result;
}

/// Only runs of column axes may be regrouped.
Tabulated reshaped(const Tabulated& x, const Sizes& from, const Sizes& to) {
  Tabulated result{x.positions};
  Shape stored{x.values.shape()[0]};
  size_t next = 0;
  int64_t columns = 1;  // that are left of the current run
  const auto take_run = [&] {
    for (; next < from.size() && x.roles[next] == kColumns; ++next) columns *= stored_size(x, next);
  };
  take_run();
  for (const Size& size : to) {
    if (columns == 1 && next < from.size() && size == from[next]) {
      result.roles.push_back(x.roles[next++]);
      stored.push_back(1);
      take_run();
      continue;
    }
    require(size.is_fixed() && size.value() > 0 && columns % size.value() == 0,
            "a Reshape mixes its positions and frequencies");
    columns /= size.value();
    result.roles.push_back(kColumns);
    stored.push_back(size.value());
  }
  require(columns == 1 && next == from.size(), "a Reshape mixes its positions and frequencies");
  result.values = x.values.view(stored);
  return result;
}

bool is_index_type(DType type) { return type == DType::i64 || type == DType::i32; }

bool is_ratio_of_equal_sizes(const Vertex& vertex) {
  if (!vertex.is("Div") || vertex.in(1) == nullptr) return false;
  const Wire* dividend = Lens(true).source(vertex.in(0));
  return dividend->elements && !dividend->constant && dividend->elements == Lens(true).source(vertex.in(1))->elements;
}

}  // namespace

Wire* handed_on(const Vertex& vertex) {
  if (is_quantizer(vertex) || is_dequantizer(vertex)) return Lens(true).passed_on(vertex);
  return Lens(false).passed_on(vertex);
}

std::vector<Wire*> counting_bounds(const Vertex& vertex) {
  if (!vertex.is("Range") || vertex.inputs.size() != 3 || std::ranges::contains(vertex.inputs, nullptr)) return {};
  std::vector<Wire*> bounds;
  for (Wire* bound : {vertex.in(0), vertex.in(1)}) {
    bound = Lens(false).source(bound);
    if (is_float(bound->dtype) && bound->producer != nullptr && is_cast(*bound->producer))
      bound = bound->producer->in(0);
    const std::optional<double> value = bound->scalar();
    if (!is_integer(bound->dtype) && !(value && *value == std::floor(*value))) return {};
    bounds.push_back(bound);
  }
  return vertex.in(2)->scalar() == 1 ? bounds : std::vector<Wire*>{};
}

bool holds_cast_integers(const Wire& wire, int depth) {
  const Vertex* producer = wire.producer;
  if (producer == nullptr || producer->in(0) == nullptr || depth > 4 ||
      (wire.dtype != DType::f32 && wire.dtype != DType::f64))
    return false;
  if (is_cast(*producer) && is_index_type(producer->in(0)->dtype)) return true;
  if (producer->is("Range")) return !counting_bounds(*producer).empty();
  const bool keeps = moved_inputs(*producer) == 1 || unchanged_input(*producer) == producer->in(0);
  return keeps && holds_cast_integers(*producer->in(0), depth + 1);
}

const Tabulated& AngleTracer::trace(Wire* wire) {
  require(wire != nullptr, "a node behind it lacks an input");
  auto found = known_.find(wire);
  if (found == known_.end()) {
    require(depth_ < kMaxDepth, "more than {} nodes in a row form its angle", kMaxDepth);
    ++depth_;
    try {
      found = known_.emplace(wire, derive(*wire)).first;
    } catch (const Error& error) {
      found = known_.emplace(wire, error.what()).first;
    }
    --depth_;
  }
  if (const auto* reason = std::get_if<std::string>(&found->second)) throw Error(*reason);
  return std::get<Tabulated>(found->second);
}

DType AngleTracer::working_type(const Wire& wire) const {
  return widen_ && is_narrow_float(wire.dtype) ? DType::f32 : wire.dtype;
}

Tabulated AngleTracer::derive(Wire& wire) {
  require(wire.shape.has_value(), "the shape of '{}' is not known", wire.name);
  if (wire.constant && !wire.quantized && !is_narrow_float(wire.dtype)) return as_constant(wire);
  const bool counts = is_index_type(wire.dtype) || holds_cast_integers(wire);
  try {
    return through_producer(wire);
  } catch (const Error&) {
    if (!wire.constant && !counts) throw;
  }
  return wire.constant ? as_constant(wire) : as_positions(wire);
}

Tabulated AngleTracer::as_constant(const Wire& wire) const {
  Shape shape = wire.constant->type().shape;
  shape.insert(shape.begin(), 1);
  return {nullptr, std::vector<int64_t>(wire.rank(), kColumns),
          convert(wire.constant->tensor(), working_type(wire)).view(shape)};
}

Tabulated AngleTracer::as_positions(Wire& wire) const {
  Tabulated result{&wire};
  for (int64_t axis = 0; axis < wire.rank(); ++axis) result.roles.push_back(wire.dim(axis) == 1 ? kColumns : axis);
  Shape shape(wire.rank() + 1, 1);
  shape[0] = rows_;
  Tensor counted(DType::i64, shape);
  std::iota(counted.values<int64_t>().begin(), counted.values<int64_t>().end(), 0);
  result.values = convert(counted, wire.dtype);
  return result;
}

Tabulated AngleTracer::through_producer(const Wire& wire) {
  require(wire.producer != nullptr, "its angle depends on the {} input '{}'",
          is_float(wire.dtype) ? "float" : name_of(wire.dtype), wire.name);
  const Vertex& vertex = *wire.producer;
  const Sizes& shape = *wire.shape;
  if (Wire* input = handed_on(vertex)) return trace(input);
  if (vertex.is("Transpose")) return arranged(trace(vertex.in(0)), permutation_of(vertex));
  if (only_reshapes(vertex)) {
    const Tabulated& x = trace(vertex.in(0));
    return reshaped(x, *vertex.in(0)->shape, shape);
  }
  if (vertex.is("Expand")) {
    std::vector<Tabulated> operand{with_rank(trace(vertex.in(0)), wire.rank())};
    Tabulated result = align(operand, shape);
    result.values = operand.front().values;
    return result;
  }
  if (is_cast(vertex) && (is_float(wire.dtype) || (is_index_type(wire.dtype) && is_index_type(vertex.in(0)->dtype)))) {
    Tabulated result = trace(vertex.in(0));
    result.values = convert(result.values, working_type(wire));
    return result;
  }
  // What is wrong further back says more.
  if (is_float(wire.dtype) && moved_inputs(vertex) == 1) trace(vertex.in(0));
  if (is_float(wire.dtype) && vertex.is_any({"MatMul", "Einsum"}) && vertex.inputs.size() == 2)
    return outer_product(vertex);
  require(is_float(wire.dtype) && (is_elementwise(vertex) || vertex.is("Concat")), "its angle passes through {} '{}'",
          vertex.node.op, vertex.node.label());
  if (is_ratio_of_equal_sizes(vertex)) {
    return with_rank({.values = convert(Tensor::of_floats({1}, {1}), working_type(wire))}, wire.rank());
  }
  std::vector<Tabulated> operands;
  operands.reserve(vertex.inputs.size());
  for (Wire* input : vertex.inputs) operands.push_back(with_rank(trace(input), wire.rank()));
  if (!vertex.is("Concat")) return combined(vertex.node, std::move(operands), shape);
  const int64_t axis = resolve_axis(vertex.node.get_int("axis", 0), wire.rank());
  Node concat = vertex.node;
  concat.set("axis", axis + 1);
  return combined(concat, std::move(operands), shape, axis);
}

Tabulated AngleTracer::outer_product(const Vertex& vertex) {
  std::vector<Tabulated> operands{trace(vertex.in(0)), trace(vertex.in(1))};
  const std::vector<std::string> labels = vertex.is("Einsum") ? einsum_labels(vertex) : std::vector<std::string>{};
  for (size_t side = 0; side < 2; ++side) {
    const Wire& operand = *vertex.in(side);
    std::vector<int64_t> order;
    bool sums = false;
    if (vertex.is("MatMul")) {
      sums = operand.rank() < 2 || operand.dim(side == 0 ? -1 : -2) != 1;
      for (int64_t axis = -vertex.out()->rank(); axis < 0; ++axis) order.push_back(axis + operand.rank());
    } else if (!labels.empty()) {
      for (const char label : labels.back()) order.push_back(static_cast<int64_t>(labels[side].find(label)));
    }
    for (int64_t axis = 0; axis < operand.rank(); ++axis) sums |= !std::ranges::contains(order, axis);
    require(!sums, "its angle is a sum, in {} '{}'", vertex.node.op, vertex.node.label());
    operands[side] = arranged(operands[side], order);
  }
  return combined({.op = "Mul", .opset = 14, .outputs = {"product"}}, std::move(operands), *vertex.out()->shape);
}

}  // namespace pdiff::passes
