#include <array>

#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/recurrence.h"
#include "runtime/ops/nn/support.h"
#include "runtime/ops/quantized/codes.h"

namespace pdiff::nn {
namespace {

/// One direction's products: all inputs times their weights, and what multiplies the state.
struct Weights {
  Value projected;
  Value recurrent;
  kernels::Summation summation;
  Value recurrent_scale;
};

struct Layer {
  Cell cell = Cell::plain;
  size_t direction = 0;  // forward, reverse or both
  bool batch_first = false;
  Value x;  // [steps, batch, inputs]
  int64_t size = 0;

  int64_t directions() const { return direction == 2 ? 2 : 1; }
  int64_t width() const { return gate_count(cell) * size; }
  Value in_layout(Value value) const { return value && batch_first ? prim::swap_axes(value, 0, 1) : value; }
};

Layer layer_of(const Op& op, Cell cell, int64_t size_axis) {
  Layer layer{cell, choice(op.node(), "direction", {"forward", "reverse", "bidirectional"}),
              op.node().get_int("layout", 0) != 0};
  layer.x = layer.in_layout(with_rank(float_input(op, 0), 3, "X"));
  layer.size = positive_attribute(op.node(), "hidden_size", op.input(2).dim(size_axis));
  return layer;
}

Recurrence recurrence_of(const Node& node, const Layer& layer, int64_t direction, const kernels::Summation& summation) {
  const std::vector<Activation> all = activations_of(node, layer.cell, layer.directions());
  const int64_t each = std::ssize(all) / layer.directions();
  const float clip = node.get_float("clip", 0);
  require(!node.has("clip") || clip > 0, "attribute 'clip' must be positive, not {}", clip);
  return {layer.cell,
          layer.direction == 1 || direction == 1,
          node.get_int("input_forget", 0) != 0,
          node.get_int("linear_before_reset", 0) != 0,
          clip,
          {all.begin() + direction * each, all.begin() + (direction + 1) * each},
          summation};
}

std::vector<Value> run_direction(const Op& op, const Layer& layer, int64_t direction, const Weights& weights) {
  const Recurrence recurrence = recurrence_of(op.node(), layer, direction, weights.summation);
  const Shape state{layer.x.dim(1), layer.size};
  const auto part = [&](Value given, const Shape& shape, std::string_view what) {
    if (!given) return prim::broadcast(prim::scalar(layer.x, 0), shape);
    return pick(with_shape(with_type(given, DType::f32, what), joined({layer.directions()}, shape), what), 0,
                direction);
  };
  const Value biases = part(op.optional_input(3), {2 * layer.width()}, "B");
  // A GRU that resets after the product keeps the last recurrent bias inside the reset.
  const int64_t inside = layer.cell == Cell::gru && recurrence.resets_after_product ? layer.size : 0;
  const Value bias = prim::slice(biases, 0, 0, layer.width()) +
                     padded_to(prim::slice(biases, 0, layer.width(), layer.width() - inside), 0, layer.width(), 0);
  const std::vector<Value> inputs{weights.projected + bias,
                                  weights.recurrent,
                                  part(layer.in_layout(op.optional_input(5)), state, "initial_h"),
                                  part(layer.in_layout(op.optional_input(6)), state, "initial_c"),
                                  with_shape(op.optional_input(4), {state[0]}, "sequence_lens"),
                                  op.optional_input(7) ? part(op.input(7), {3 * layer.size}, "P") : Value{},
                                  prim::slice(biases, 0, 2 * layer.width() - inside, inside),
                                  weights.recurrent_scale};
  return prim::compute_many(
      op.program(), inputs, {{DType::f32, joined({layer.x.dim(0)}, state)}, {DType::f32, state}, {DType::f32, state}},
      [recurrence](std::span<const Tensor> in, std::span<Tensor> out) { run_recurrence(recurrence, in, out); });
}

void run_layer(Op& op, const Layer& layer, FunctionRef<Weights(int64_t direction)> weights_of) {
  std::array<std::vector<Value>, 3> outputs;
  for (int64_t direction = 0; direction < layer.directions(); ++direction) {
    const std::vector<Value> results = run_direction(op, layer, direction, weights_of(direction));
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results[i]);
  }
  const Value y = stack(outputs[0], 1);
  op.set_output(layer.batch_first ? permute(y, {2, 0, 1, 3}) : y);
  op.set_output(1, layer.in_layout(stack(outputs[1], 0)));
  if (layer.cell == Cell::lstm) op.set_output(2, layer.in_layout(stack(outputs[2], 0)));
}

template <Cell cell>
void recurrent(Op& op) {
  const Layer layer = layer_of(op, cell, 2);
  const Value w = with_shape(float_input(op, 1), {layer.directions(), layer.width(), layer.x.dim(2)}, "W");
  const Value r = with_shape(float_input(op, 2), {layer.directions(), layer.width(), layer.size}, "R");
  const Value rows = prim::reshape(layer.x, {extent(layer.x, 0, 2), layer.x.dim(2)});
  run_layer(op, layer, [&](int64_t direction) {
    const Value projected = matrix_product(op, rows, prim::swap_axes(pick(w, 0, direction), 0, 1));
    return Weights{prim::reshape(projected, joined(dims(layer.x, 0, 2), {layer.width()})),
                   prim::swap_axes(pick(r, 0, direction), 0, 1), float_summation(op.node())};
  });
}

/// Its weights are transposed codes, with a scale for each direction or for each of its columns.
void dynamic_quantize_lstm(Op& op) {
  const Layer layer = layer_of(op, Cell::lstm, 1);
  const Value w = with_shape(op.input(1), {layer.directions(), layer.x.dim(2), layer.width()}, "W");
  const Value r = with_shape(op.input(2), {layer.directions(), layer.size, layer.width()}, "R");
  const DynamicCodes x = quantize_dynamically(layer.x);
  run_layer(op, layer, [&](int64_t direction) {
    const auto parameter = [&](size_t index) { return pick(op.input(index), 0, direction); };
    const Centered codes = center(pick(r, 0, direction), parameter(11));
    return Weights{scaled_product(x.codes, x.scaling, pick(w, 0, direction), {parameter(8), parameter(9)}), codes.codes,
                   kernels::Summation::exact({-UINT8_MAX, UINT8_MAX}, codes.range),
                   prim::broadcast(prim::widen(parameter(10)), {layer.width()})};
  });
}

const OpFamily kFamily{
    {"RNN", recurrent<Cell::plain>},
    {"GRU", recurrent<Cell::gru>},
    {"LSTM", recurrent<Cell::lstm>},
    {"com.microsoft::DynamicQuantizeLSTM", dynamic_quantize_lstm},
};

}  // namespace
}  // namespace pdiff::nn
