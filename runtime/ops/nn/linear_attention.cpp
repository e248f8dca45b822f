#include <algorithm>
#include <cmath>

#include "runtime/ops/nn/heads.h"
#include "runtime/ops/nn/support.h"
#include "runtime/ops/nn/window.h"

namespace pdiff::nn {
namespace {

enum Operand { kQuery, kKey, kValue, kState, kGate, kRate };
enum Result { kOutput, kFinalState, kStates };

/// Runs one [key depth, value depth] state through the sequence. Operands are [batch * heads, tokens, ...].
void scan_head(std::span<const Tensor> in, std::span<Tensor> out, int64_t head) {
  const int64_t tokens = in[kKey].shape()[2];
  const int64_t readers = in[kQuery].shape()[3];
  const kernels::Extent size{in[kKey].shape()[3], in[kValue].shape()[3]};
  const int64_t area = size.rows * size.cols;
  const kernels::Matrix state{out[kFinalState].values<float>().data() + head * area, size.cols};
  std::copy_n(in[kState].values<float>().data() + head * area, area, state.data);
  std::vector<float> update(size.cols);
  std::vector<float> outer(area);
  for (int64_t token = head * tokens; token < (head + 1) * tokens; ++token) {
    const auto at = [&](Operand operand, int64_t width) { return in[operand].values<float>().data() + token * width; };
    const float* key = at(kKey, size.rows);
    const float* value = at(kValue, size.cols);
    if (in[kGate].defined()) kernels::binary_tile(BinaryOp::mul, state, {at(kGate, size.rows), 1, 0}, state, size);
    if (in[kRate].defined()) {
      kernels::gemm(1, size.cols, size.rows, {key, size.rows}, state, update.data());
      for (int64_t i = 0; i < size.cols; ++i) update[i] = *at(kRate, 1) * (value[i] - update[i]);
      value = update.data();
    }
    kernels::binary_tile(BinaryOp::mul, {key, 1, 0}, {value, 0, 1}, {outer.data(), size.cols}, size);
    kernels::binary_tile(BinaryOp::add, state, {outer.data(), size.cols}, state, size);
    if (out[kStates].size() > 0) std::copy_n(state.data, area, out[kStates].values<float>().data() + token * area);
    kernels::gemm(readers, size.cols, size.rows, {at(kQuery, readers * size.rows), size.rows}, state,
                  out[kOutput].values<float>().data() + token * readers * size.cols);
  }
}

void linear_attention(Op& op) {
  const Node& node = op.node();
  const int64_t key_heads = positive_attribute(node, "kv_num_heads");
  const bool own_value_heads = node.get_int("v_num_heads", 0) != 0;
  const int64_t heads = own_value_heads ? positive_attribute(node, "v_num_heads") : key_heads;
  Value q = split_heads(float_input(op, 0), positive_attribute(node, "q_num_heads"));
  require(own_value_heads ? q.dim(1) == key_heads : q.dim(1) % key_heads == 0, "{} query heads do not fit {} key heads",
          q.dim(1), key_heads);
  require(heads % key_heads == 0, "{} value heads do not fit {} key heads", heads, key_heads);
  if (own_value_heads) q = repeat_each(q, 1, heads / key_heads);
  const int64_t batch = q.dim(0);
  const int64_t tokens = q.dim(2);
  const int64_t depth = q.dim(3);
  const int64_t readers = q.dim(1) / heads;
  const Shape keys{batch, heads, tokens, depth};
  const Value k = with_shape(repeat_each(split_heads(float_input(op, 1), key_heads), 1, heads / key_heads), keys,
                             "the key's heads");
  const Value v = split_heads(float_input(op, 2), heads);
  with_shape(v, {batch, heads, tokens, v.dim(3)}, "the value's heads");
  const Shape state{batch, heads, depth, v.dim(3)};
  const Value past = with_shape(with_type(op.optional_input(3), DType::f32, "past_state"), state, "past_state");

  const size_t rule = choice(node, "update_rule", {"gated_delta", "gated", "delta", "linear"});
  require(bool(op.optional_input(4)) == (rule < 2) && bool(op.optional_input(5)) == (rule % 2 == 0),
          "the decay and beta inputs do not fit the update rule");
  Value gate = op.optional_input(4);
  if (gate) gate = prim::broadcast(prim::unary(UnaryOp::exp, split_heads(gate, heads)), keys);
  Value rate = with_rank(op.optional_input(5), 3, "beta");
  if (rate) rate = prim::broadcast(prim::swap_axes(float_input(op, 5), 1, 2), {batch, heads, tokens});

  const std::vector<Value> results = prim::compute_many(
      op.program(),
      {prim::swap_axes(prim::reshape(q, {batch, heads, readers, tokens, depth}), 2, 3), k, v,
       past ? past : prim::broadcast(prim::scalar(q, 0), state), gate, rate},
      {{DType::f32, {batch, heads, tokens, readers, v.dim(3)}},
       {DType::f32, state},
       {DType::f32, {batch, heads, op.wants_output(2) ? tokens : 0, depth, v.dim(3)}}},
      [=](std::span<const Tensor> in, std::span<Tensor> out) {
        for_each_channel(batch * heads, tokens * depth * depth, [&](int64_t head) { scan_head(in, out, head); });
      });
  const double scale = node.get_float("scale", 0);
  const Value y = prim::reshape(prim::swap_axes(results[kOutput], 1, 2), {batch, tokens, q.dim(1) * v.dim(3)});
  op.set_output(y * (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(depth))));
  op.set_output(1, results[kFinalState]);
  op.set_output(2, prim::swap_axes(results[kStates], 1, 2));
}

DType linear_attention_type(const Node& node, std::span<const DType> inputs, size_t output) {
  const DType past = like_input<3>(node, inputs, output);
  return output > 0 && past != DType::undefined ? past : like_input<0>(node, inputs, output);
}

const OpFamily kFamily{{"LinearAttention", linear_attention, linear_attention_type}};

}  // namespace
}  // namespace pdiff::nn
