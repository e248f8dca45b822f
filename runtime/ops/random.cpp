#include "kernels/random.h"

#include <algorithm>

#include "runtime/ops/any_type.h"
#include "runtime/ops/arguments.h"

namespace pdiff {
namespace {

using namespace math;
using kernels::Random;

enum class Distribution { uniform, normal };

/// The values depend only on the node's seed and on how many random nodes came before it, so that two forms of a
/// model draw the same ones whatever their names and types.
Value draw(const Op& op, Distribution distribution, Shape shape) {
  const Random seeded(op.next_random_stream(), fmt::format("{}", op.node().get_float("seed", 0)));
  const auto computation = [=](std::span<const Tensor> /*inputs*/, std::span<Tensor> out) {
    Random random = seeded;
    for (float& value : out[0].values<float>()) {
      // 24 bits, as a float64 just below 1 would round up to it.
      value = distribution == Distribution::uniform ? static_cast<float>(random.bits() >> 40) * 0x1p-24F
                                                    : static_cast<float>(random.normal());
    }
  };
  return prim::compute_many(op.program(), {}, {{DType::f32, std::move(shape)}}, computation).front();
}

template <DType fallback>
DType attribute_or(const Node& node, std::span<const DType> /*inputs*/, size_t /*output*/) {
  return args::dtype_attribute(node, "dtype", fallback);
}

DType attribute_or_input(const Node& node, std::span<const DType> inputs, size_t output) {
  return args::dtype_attribute(node, "dtype", like_input<0>(node, inputs, output));
}

void set_drawn(Op& op, Value values, DType fallback) {
  const DType type = args::dtype_attribute(op.node(), "dtype", fallback);
  op.set_output(cast(values, is_narrow_float(type) ? DType::f32 : type));
}

Value scaled_draw(const Op& op, Distribution distribution, Shape shape) {
  const Node& node = op.node();
  const Value unit = draw(op, distribution, std::move(shape));
  if (distribution == Distribution::normal) return unit * node.get_float("scale", 1) + node.get_float("mean", 0);
  const float low = node.get_float("low", 0);
  return unit * (node.get_float("high", 1) - low) + low;
}

template <Distribution distribution>
void random_of_shape(Op& op) {
  set_drawn(op, scaled_draw(op, distribution, op.node().get<std::vector<int64_t>>("shape")), DType::f32);
}

template <Distribution distribution>
void random_like(Op& op) {
  set_drawn(op, scaled_draw(op, distribution, op.input(0).shape()), op.input(0).dtype());
}

void bernoulli(Op& op) {
  const Value chance = args::float_input(op, 0);
  set_drawn(op, cast(draw(op, Distribution::uniform, chance.shape()), chance.dtype()) < chance, chance.dtype());
}

void multinomial(Op& op) {
  const Value logits = args::float_input(op, 0);
  require(logits.rank() == 2 && logits.dim(1) > 0, "the input must be a matrix with columns, but has shape {}",
          Listed{logits.shape()});
  const Value chances = op.call("Softmax", {cast(logits, DType::f64)});
  const Value bounds = op.call("CumSum", {chances, prim::constant(op.program(), Tensor::of_ints({}, {1}))});
  const Value draws = draw(op, Distribution::uniform, {logits.dim(0), op.node().get_int("sample_size", 1)});
  const auto computation = [](std::span<const Tensor> in, std::span<Tensor> out) {
    const int64_t classes = in[0].shape()[1];
    for (int64_t i = 0; i < out[0].size(); ++i) {
      const double* row = in[0].values<double>().data() + i / out[0].shape()[1] * classes;
      out[0].values<int64_t>()[i] = std::upper_bound(row, row + classes - 1, in[1].values<float>()[i]) - row;
    }
  };
  set_drawn(op, prim::compute({bounds, draws}, {DType::i64, draws.shape()}, computation), DType::i32);
}

/// Before opset 10 the mask has the input's type.
DType dropout_type(const Node& node, std::span<const DType> inputs, size_t output) {
  return output == 1 && node.opset >= 10 ? DType::boolean : like_input<0>(node, inputs, output);
}

void dropout(Op& op) {
  const Value x = op.input(0);
  const bool training = op.optional_input(2) && args::read_double(op, 2) != 0;
  require(!training || (op.optional_input(1) && args::read_double(op, 1) == 0),
          "training mode is not supported; export the model for inference");
  op.set_output(0, x);
  if (!op.wants_output(1)) return;
  const Value one = prim::scalar(x, 1);
  op.set_output(1, prim::broadcast(op.opset() >= 10 ? cast(one, DType::boolean) : one, Shape(x.shape())));
}

const OpFamily kFamily{
    {"RandomUniform", random_of_shape<Distribution::uniform>, attribute_or<DType::f32>},
    {"RandomNormal", random_of_shape<Distribution::normal>, attribute_or<DType::f32>},
    {"RandomUniformLike", random_like<Distribution::uniform>, attribute_or_input, inputs_at(0)},
    {"RandomNormalLike", random_like<Distribution::normal>, attribute_or_input, inputs_at(0)},
    {"Bernoulli", bernoulli, attribute_or_input},
    {"Multinomial", multinomial, attribute_or<DType::i32>},
    {"Dropout", dropout, dropout_type, inputs_at(1, 2)},
};

}  // namespace
}  // namespace pdiff
