#include "runtime/ops/nn/support.h"

namespace pdiff::nn {
namespace {

Value biased_input(const Op& op) {
  const Value x = op.input(0);
  const Value bias = op.optional_input(1);
  return bias ? plus(op, x, with_shape(bias, {x.dim(-1)}, "the bias")) : x;
}

Value swish(const Op& op, Value x, float alpha) { return op.call("Swish", {x}, {{"alpha", alpha}}); }

void gelu(Op& op) { op.set_output(op.call("Gelu", {biased_input(op)})); }
void fast_gelu(Op& op) { op.set_output(op.call("Gelu", {biased_input(op)}, {{"approximate", std::string("tanh")}})); }
void quick_gelu(Op& op) { op.set_output(swish(op, op.input(0), op.node().get_float("alpha", 1.702F))); }

void bias_split_gelu(Op& op) {
  const Value x = biased_input(op);
  const int64_t half = x.dim(-1) / 2;
  require(x.dim(-1) % 2 == 0, "shape {} does not split in two", Listed{x.shape()});
  op.set_output(prim::slice(x, -1, 0, half) * prim::unary(UnaryOp::gelu, prim::slice(x, -1, half, half)));
}

void bias_add(Op& op) { op.set_output(biased_input(op) + with_shape(op.input(2), op.input(0).shape(), "the skip")); }

const OpFamily kFamily{
    {"com.microsoft::Gelu", gelu},
    {"com.microsoft::BiasGelu", gelu},
    {"com.microsoft::FastGelu", fast_gelu},
    {"com.microsoft::QuickGelu", quick_gelu},
    {"com.microsoft::BiasSplitGelu", bias_split_gelu},
    {"com.microsoft::BiasAdd", bias_add},
};

}  // namespace
}  // namespace pdiff::nn
