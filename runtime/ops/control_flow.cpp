#include <algorithm>

#include "runtime/graph/convert.h"
#include "runtime/ops/any_type.h"
#include "runtime/ops/arguments.h"
#include "runtime/ops/core/layout.h"

namespace pdiff {
namespace {

constexpr int64_t kMaxIterations = 100'000;

void check_iterations(int64_t count) {
  require(count <= kMaxIterations, "the loop passes the limit of {} iterations", kMaxIterations);
}

/// Counts the iterations of a loop together with those of the loops inside it, so that nesting cannot multiply the
/// limit.
class Nest {
 public:
  Nest() {
    if (depth_++ == 0) iterations_ = 0;
  }
  Nest(const Nest&) = delete;
  Nest& operator=(const Nest&) = delete;
  ~Nest() { --depth_; }

  static void count_iteration() { check_iterations(++iterations_); }

 private:
  static inline thread_local int depth_ = 0;
  static inline thread_local int64_t iterations_ = 0;
};

const Graph& subgraph(const Node& node, std::string_view attribute) { return *node.get<Subgraph>(attribute); }

DType declared_output(const Graph& graph, size_t output) {
  return output < graph.outputs.size() ? graph.outputs[output].dtype : DType::undefined;
}

DType if_type(const Node& node, std::span<const DType> /*inputs*/, size_t output) {
  return declared_output(subgraph(node, "then_branch"), output);
}

/// The body's first output is the condition in a Loop.
template <size_t skipped>
DType body_type(const Node& node, std::span<const DType> /*inputs*/, size_t output) {
  return declared_output(subgraph(node, "body"), output + skipped);
}

bool truth_of(const Tensor& condition) {
  require(condition.dtype() == DType::boolean && condition.size() == 1,
          "the condition must be one boolean, not {} of shape {}", name_of(condition.dtype()),
          Listed{condition.shape()});
  return condition.values<uint8_t>()[0] != 0;
}

void check_arity(const Op& op, const Graph& body, size_t inputs, size_t outputs) {
  require(body.inputs.size() == inputs && body.outputs.size() == outputs,
          "the subgraph has {} inputs and {} outputs, but this {} needs {} and {}", body.inputs.size(),
          body.outputs.size(), op.node().op, inputs, outputs);
}

void branch(Op& op) {
  const Graph& taken = subgraph(op.node(), truth_of(prim::read(op.input(0))) ? "then_branch" : "else_branch");
  check_arity(op, taken, 0, op.output_count());
  const std::vector<TypedValue> results = op.inline_graph(taken, {});
  for (size_t i = 0; i < results.size(); ++i) op.set_output(i, results[i]);
}

Tensor read_as_declared(const Op& op, size_t index) {
  return convert(prim::read(op.input(index)), op.declared_type(index));
}

TypedValue typed_constant(const Op& op, const Tensor& tensor) {
  return {math::computable(prim::constant(op.program(), tensor)), tensor.dtype()};
}

/// With no iteration, only the body's declaration tells the type. Free sizes count as 0.
TensorType declared_type_of(const ValueInfo& info) {
  require(info.dtype != DType::undefined, "there is no iteration, and output '{}' declares no type", info.name);
  TensorType type{info.dtype, {}};
  for (const Dim& dim : info.dims.value_or(std::vector<Dim>{})) type.shape.push_back(dim.size.value_or(0));
  return type;
}

/// Joins what each iteration gave along a new first axis.
Tensor stack(const std::vector<Tensor>& steps, const ValueInfo& info) {
  const TensorType type = steps.empty() ? declared_type_of(info) : steps.front().type();
  Shape shape = type.shape;
  shape.insert(shape.begin(), std::ssize(steps));
  Tensor stacked(type.dtype, shape);
  std::byte* next = stacked.bytes();
  for (const Tensor& step : steps) {
    require(step.type() == type, "output '{}' changes its type or shape between iterations", info.name);
    next = std::copy_n(step.bytes(), step.byte_size(), next);
  }
  return stacked;
}

/// A body whose first outputs are the next iteration's states, and whose other outputs are collected.
class Iteration {
 public:
  Iteration(const Op& op, const Graph& body, std::vector<Tensor> initial_states)
      : states(std::move(initial_states)), op_(op), body_(body) {
    require(body.outputs.size() >= states.size(), "the subgraph has too few outputs for the carried values");
    collected.resize(body.outputs.size() - states.size());
  }

  void run(std::vector<Tensor> before_states, const std::vector<Tensor>& after_states) {
    Nest::count_iteration();
    std::vector<Tensor>& inputs = before_states;
    inputs.insert(inputs.end(), states.begin(), states.end());
    inputs.insert(inputs.end(), after_states.begin(), after_states.end());
    const std::vector<Tensor> results = op_.run_graph(body_, inputs);
    std::copy_n(results.begin(), states.size(), states.begin());
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(results[states.size() + i]);
  }

  TypedValue stacked(size_t index) const {
    return typed_constant(op_, stack(collected[index], body_.outputs[states.size() + index]));
  }

  std::vector<Tensor> states;
  std::vector<std::vector<Tensor>> collected;

 private:
  const Op& op_;
  const Graph& body_;
  Nest nest_;
};

void loop(Op& op) {
  const Graph& body = subgraph(op.node(), "body");
  check_arity(op, body, std::max<size_t>(op.input_count(), 2), op.output_count() + 1);
  const int64_t trips = args::read_int_or(op, 0, INT64_MAX);
  const bool conditional = static_cast<bool>(op.optional_input(1));
  if (!conditional) check_iterations(trips);
  std::vector<Tensor> states{conditional ? read_as_declared(op, 1) : convert(Tensor::of_ints({}, {1}), DType::boolean)};
  for (size_t i = 2; i < op.input_count(); ++i) states.push_back(read_as_declared(op, i));

  Iteration iteration(op, body, std::move(states));
  for (int64_t trip = 0; trip < trips && (truth_of(iteration.states[0]) || !conditional); ++trip) {
    iteration.run({Tensor::of_ints({}, {trip})}, {});
  }
  size_t output = 0;
  for (size_t i = 1; i < iteration.states.size(); ++i) op.set_output(output++, typed_constant(op, iteration.states[i]));
  for (size_t i = 0; i < iteration.collected.size(); ++i) op.set_output(output++, iteration.stacked(i));
}

/// An attribute with one entry for each scanned input or output; zeros by default.
std::vector<int64_t> per_scan(const Op& op, std::string_view attribute, size_t count) {
  std::vector<int64_t> list = op.node().get_ints(attribute, std::vector<int64_t>(count));
  require(list.size() == count, "attribute '{}' has {} entries, not {}", attribute, list.size(), count);
  return list;
}

Tensor slice_at(const Tensor& sequence, int64_t axis, int64_t index) {
  Layout layout = Layout::dense(sequence.shape());
  layout.offset = index * layout.strides[axis];
  layout.shape.erase(layout.shape.begin() + axis);
  layout.strides.erase(layout.strides.begin() + axis);
  return materialize(sequence, layout);
}

Value move_first_axis(Value x, int64_t to) {
  std::vector<int64_t> order = args::all_axes(x.rank());
  std::rotate(order.begin(), order.begin() + 1, order.begin() + resolve_axis(to, x.rank()) + 1);
  return prim::transpose(x, order);
}

void scan(Op& op) {
  require(op.opset() >= 9, "the batched Scan of opset 8 is not supported");
  const Graph& body = subgraph(op.node(), "body");
  check_arity(op, body, op.input_count(), op.output_count());
  const auto scanned = static_cast<size_t>(op.node().get<int64_t>("num_scan_inputs"));
  require(scanned >= 1 && scanned <= op.input_count(), "'num_scan_inputs' must be from 1 to {}", op.input_count());
  const size_t carried = op.input_count() - scanned;
  std::vector<Tensor> states;
  std::vector<Tensor> sequences;
  for (size_t i = 0; i < op.input_count(); ++i) (i < carried ? states : sequences).push_back(read_as_declared(op, i));

  auto axes = per_scan(op, "scan_input_axes", scanned);
  const auto backward = per_scan(op, "scan_input_directions", scanned);
  const int64_t length = op.input(carried).dim(axes[0]);
  check_iterations(length);
  for (size_t i = 0; i < scanned; ++i) {
    axes[i] = resolve_axis(axes[i], sequences[i].rank());
    require(sequences[i].shape()[axes[i]] == length, "the scanned inputs differ in length");
  }

  Iteration iteration(op, body, std::move(states));
  const auto output_axes = per_scan(op, "scan_output_axes", iteration.collected.size());
  const auto prepend = per_scan(op, "scan_output_directions", iteration.collected.size());
  std::vector<Tensor> slices(scanned);
  for (int64_t step = 0; step < length; ++step) {
    for (size_t i = 0; i < scanned; ++i)
      slices[i] = slice_at(sequences[i], axes[i], backward[i] ? length - 1 - step : step);
    iteration.run({}, slices);
  }
  for (size_t i = 0; i < carried; ++i) op.set_output(i, typed_constant(op, iteration.states[i]));
  for (size_t i = 0; i < iteration.collected.size(); ++i) {
    if (prepend[i] != 0) std::ranges::reverse(iteration.collected[i]);
    const TypedValue stacked = iteration.stacked(i);
    op.set_output(carried + i, TypedValue{move_first_axis(stacked.value, output_axes[i]), stacked.declared});
  }
}

const OpFamily kFamily{
    {"If", branch, if_type, inputs_at(0)},
    {"Loop", loop, body_type<1>, inputs_at(0, 1)},
    {"Scan", scan, body_type<0>},
};

}  // namespace
}  // namespace pdiff
