#include "runtime/ops/any_type.h"
#include "runtime/ops/arguments.h"

namespace pdiff {
namespace {

using namespace math;

/// An activation of one float input.
template <Value (*function)(const Node&, Value)>
void activation(Op& op) {
  op.set_output(function(op.node(), args::float_input(op, 0)));
}

/// An activation of the first input, times the second.
template <Value (*function)(const Node&, Value)>
void gated(Op& op) {
  const Value gate = args::float_input(op, 0);
  const Value linear = op.input(1);
  require(gate.shape() == linear.shape(), "the inputs have different shapes, {} and {}", Listed{gate.shape()},
          Listed{linear.shape()});
  op.set_output(function(op.node(), gate) * linear);
}

/// exp(x) - 1 without its cancellation near 0, in primitives that fuse.
Value exp_minus_one(Value x) { return unary(UnaryOp::tanh, x * 0.5) * (unary(UnaryOp::exp, x) + 1); }

Value clamp_to_unit(Value x) {
  return binary(BinaryOp::min, binary(BinaryOp::max, x, prim::scalar(x, 0)), prim::scalar(x, 1));
}

Value gelu(const Node& node, Value x) {
  return unary(args::choice(node, "approximate", {"none", "tanh"}) == 0 ? UnaryOp::gelu : UnaryOp::gelu_tanh, x);
}

Value swish(const Node& node, Value x) {
  const float alpha = node.get_float("alpha", 1);
  return alpha == 1 ? unary(UnaryOp::silu, x) : x * unary(UnaryOp::sigmoid, x * alpha);
}

Value mish(const Node& /*node*/, Value x) { return x * unary(UnaryOp::tanh, unary(UnaryOp::softplus, x)); }
Value softsign(const Node& /*node*/, Value x) { return x / (unary(UnaryOp::abs, x) + 1); }
Value leaky_relu(const Node& node, Value x) { return where(x < 0, x * node.get_float("alpha", 0.01F), x); }
Value elu(const Node& node, Value x) { return where(x < 0, exp_minus_one(x) * node.get_float("alpha", 1), x); }

Value selu(const Node& node, Value x) {
  return where(x < 0, exp_minus_one(x) * node.get_float("alpha", 1.67326319F), x) *
         node.get_float("gamma", 1.05070102F);
}

Value celu(const Node& node, Value x) {
  const float alpha = node.get_float("alpha", 1);
  return where(x < 0, exp_minus_one(x / alpha) * alpha, x);
}

Value thresholded_relu(const Node& node, Value x) {
  return where(x > node.get_float("alpha", 1), x, prim::scalar(x, 0));
}

Value hard_sigmoid(const Node& node, Value x) {
  return clamp_to_unit(x * node.get_float("alpha", 0.2F) + node.get_float("beta", 0.5F));
}

Value hard_swish(const Node& /*node*/, Value x) { return x * clamp_to_unit(x * (1.0 / 6) + 0.5); }

void prelu(Op& op) {
  const Value x = op.input(0);
  op.set_output(where(x < 0, x * prim::broadcast(op.input(1), Shape(x.shape())), x));
}

void shrink(Op& op) {
  const DType type = op.input(0).dtype();
  const Value x = cast(op.input(0), is_float(type) ? type : DType::f64);
  const float limit = op.node().get_float("lambd", 0.5F);
  const float bias = op.node().get_float("bias", 0);
  op.set_output(cast(where(x < -limit, x + bias, where(x > limit, x + -bias, prim::scalar(x, 0))), type));
}

Value below_row_maximum(Value x) { return x - reduce_rows(ReduceOp::max, x); }

Value softmax(const Op& /*op*/, Value x) {
  if (x.dtype() == DType::f32) return prim::softmax_rows(x);
  const Value weights = unary(UnaryOp::exp, below_row_maximum(x));
  return weights / reduce_rows(ReduceOp::sum, weights);
}

Value log_softmax(const Op& /*op*/, Value x) {
  const Value shifted = below_row_maximum(x);
  return shifted - unary(UnaryOp::log, reduce_rows(ReduceOp::sum, unary(UnaryOp::exp, shifted)));
}

Value hardmax(const Op& op, Value x) {
  const Value first = op.call("ArgMax", {x}, {{"axis", int64_t{-1}}});
  return cast(binary(BinaryOp::equal, first, iota(op.program(), x.dim(-1))), x.dtype());
}

/// Before opset 13, a row is everything from the axis on.
template <Value (*function)(const Op&, Value)>
void over_rows(Op& op) {
  const Value x = args::float_input(op, 0);
  const int64_t last = x.rank() - 1;
  const int64_t axis = resolve_axis(op.node().get_int("axis", op.opset() < 13 ? 1 : -1), x.rank());
  if (x.size() == 0) return op.set_output(x);
  if (axis == last) return op.set_output(function(op, x));
  if (op.opset() >= 13) return op.set_output(prim::swap_axes(function(op, prim::swap_axes(x, axis, last)), axis, last));
  const Value rows = function(op, op.call("Flatten", {x}, {{"axis", axis}}));
  op.set_output(prim::reshape(rows, x.shape()));
}

const OpFamily kFamily{
    {"Gelu", activation<gelu>},
    {"GeGLU", gated<gelu>},
    {"Swish", activation<swish>},
    {"SwiGLU", gated<swish>},
    {"Mish", activation<mish>},
    {"Softsign", activation<softsign>},
    {"LeakyRelu", activation<leaky_relu>},
    {"Elu", activation<elu>},
    {"Selu", activation<selu>},
    {"Celu", activation<celu>},
    {"ThresholdedRelu", activation<thresholded_relu>},
    {"HardSigmoid", activation<hard_sigmoid>},
    {"HardSwish", activation<hard_swish>},
    {"PRelu", prelu},
    {"Shrink", shrink},
    {"Softmax", over_rows<softmax>},
    {"LogSoftmax", over_rows<log_softmax>},
    {"Hardmax", over_rows<hardmax>},
};

}  // namespace
}  // namespace pdiff
