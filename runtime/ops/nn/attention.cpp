#include <algorithm>
#include <array>
#include <limits>

#include "runtime/ops/nn/heads.h"
#include "runtime/ops/nn/support.h"

namespace pdiff::nn {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// A mask of booleans, or of floats to add. It hides the keys that it does not reach.
Value masked(Value scores, Value mask) {
  if (!mask) return scores;
  const bool boolean = mask.dtype() == DType::boolean;
  mask = prim::widen(mask);
  if (mask.rank() > 0) mask = padded_to(mask, -1, scores.dim(3), boolean ? 0 : kHidden);
  fitting(mask, scores.shape(), "the mask");
  return boolean ? hide_unless(mask, scores) : scores + mask;
}

int64_t window_size(const Node& node, std::string_view name) {
  const int64_t size = node.get_int(name, -1);
  require(size >= -1, "attribute '{}' must be -1 or more, not {}", name, size);
  return size;
}

Value softmax_in(const Op& op, Value scores, DType precision) {
  require(is_float(precision), "softmax_precision cannot be {}", name_of(precision));
  if (precision == DType::f64) return cast(op, op.call("Softmax", {cast(op, scores, precision)}), scores.dtype());
  return rounded_to(prim::softmax_rows(rounded_to(scores, precision)), precision);
}

void attention(Op& op) {
  const Node& node = op.node();
  const bool merged = op.input(0).rank() == 3;
  const auto heads = [&](size_t index, std::string_view count) {
    const Value x = float_input(op, index);
    if (merged) return split_heads(x, positive_attribute(node, count));
    require(node.get_int(count, with_rank(x, 4, "each of Q, K and V").dim(1)) == x.dim(1),
            "'{}' does not match shape {}", count, Listed{x.shape()});
    return x;
  };
  const Value q = heads(0, "q_num_heads");
  const Value past = op.optional_input(4);
  const Value k = after_past(past, heads(1, "kv_num_heads"));
  const Value v = after_past(op.optional_input(5), heads(2, "kv_num_heads"));
  const Value lengths = with_shape(op.optional_input(6), {q.dim(0)}, "nonpad_kv_seqlen");
  require(!past || !lengths, "nonpad_kv_seqlen cannot go with past_key");

  Band band{window_size(node, "left_window_size"), window_size(node, "right_window_size")};
  if (node.get_int("is_causal", 0) != 0) band.right = 0;
  const Value first_query = lengths ? prim::widen(lengths) - prim::scalar(q, static_cast<double>(q.dim(2)))
                                    : prim::scalar(q, past ? static_cast<double>(past.dim(2)) : 0);
  const Value raw = attention_scores(op, q, k);
  const Value capped = soft_capped(op, raw);
  Value scores = hide_outside(op, masked(capped, op.optional_input(3)), band, first_query);
  if (lengths) scores = hide_padding(op, scores, prim::widen(lengths));
  Value weights = softmax_in(op, scores, type_attribute(node, "softmax_precision", DType::f32));
  if (op.optional_input(3) || lengths || band.left >= 0) {
    const Value blind =
        prim::binary(BinaryOp::equal, prim::reduce_rows(ReduceOp::max, scores), prim::scalar(q, kHidden));
    weights = prim::select(blind, prim::scalar(q, 0), weights);
  }
  const Value y = weighted_values(op, weights, v);
  op.set_output(merged ? merge_heads(y) : y);
  op.set_output(1, k);
  op.set_output(2, v);
  const std::array stages{raw, capped, scores, weights};
  const int64_t stage = node.get_int("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage < std::ssize(stages), "qk_matmul_output_mode cannot be {}", stage);
  op.set_output(3, stages[stage]);
}

DType attention_type(const Node& node, std::span<const DType> inputs, size_t output) {
  return output == 2 ? like_input<2>(node, inputs, output) : like_input<0>(node, inputs, output);
}

void flex_attention(Op& op) {
  const Value q = op.input(0);
  const DType precision = type_attribute(op.node(), "softmax_precision", q.dtype());
  const DType computed = precision == DType::f64 ? precision : DType::f32;
  const auto modified = [&](std::string_view modifier, Value x) {
    const auto* graph = op.node().find<Subgraph>(modifier);
    if (graph == nullptr) return x;
    const std::vector<TypedValue> results =
        op.inline_graph(**graph, {{TypedValue{rounded_to(x, precision), precision}}});
    require(results.size() == 1, "{} must have one output", modifier);
    return with_shape(with_type(results[0].value, computed, modifier), x.shape(), modifier);
  };
  const Value scores = modified("score_mod", cast(op, attention_scores(op, q, op.input(1)), computed));
  const Value weights = modified("prob_mod", softmax_in(op, scores, precision));
  op.set_output(weighted_values(op, cast(op, weights, q.dtype()), op.input(2)));
}

/// Rotates input 0 by tables that hold at least the pairs that `rotary_embedding_dim` asks for.
void rotate_input(Op& op, Value heads, Value cos, Value sin) {
  const int64_t given = op.node().get_int("rotary_embedding_dim", 0);
  const int64_t rotated = given != 0 ? given : heads.dim(3);
  require(rotated > 0 && rotated % 2 == 0 && cos.dim(-1) >= rotated / 2, "tables of shape {} cannot rotate {} values",
          Listed{cos.shape()}, rotated);
  const Value y = rotate_heads(heads, prim::slice(cos, -1, 0, rotated / 2), prim::slice(sin, -1, 0, rotated / 2),
                               op.node().get_int("interleaved", 0) != 0, op.input(0).rank() == 3);
  op.set_output(op.input(0).rank() == 3 ? merge_heads(y) : y);
}

void rotary_embedding(Op& op) {
  const Value x = float_input(op, 0);
  const Value ids = op.optional_input(3);
  const auto table = [&](size_t index) { return ids ? table_rows(op.input(index), ids) : op.input(index); };
  const Value heads = x.rank() == 4 ? x : split_heads(x, positive_attribute(op.node(), "num_heads"));
  rotate_input(op, heads, table(1), table(2));
}

/// onnxruntime's takes the positions first, and a single one is where the sequence starts.
void contrib_rotary_embedding(Op& op) {
  require_default(op.node(), "is_packed_batching");
  require(op.node().get_float("scale", 1) == 1, "a scale other than 1 is not supported");
  const Value x = float_input(op, 0);
  const int64_t implied_heads = x.dim(-1) / std::max<int64_t>(2 * op.input(2).dim(-1), 1);
  const int64_t count =
      op.node().get_int("num_heads", 0) != 0 ? positive_attribute(op.node(), "num_heads") : implied_heads;
  const Value heads = x.rank() == 4 ? x : split_heads(x, std::max<int64_t>(count, 1));
  Value ids = op.input(1);
  if (ids.size() == 1) {
    ids = along_axis(op.call("Add", {ids, cast(op, positions(op, heads.dim(2)), ids.dtype())}), 1, 2);
  }
  rotate_input(op, heads, table_rows(op.input(2), ids), table_rows(op.input(3), ids));
}

const OpFamily kFamily{
    {"Attention", attention, attention_type},
    {"RotaryEmbedding", rotary_embedding},
    {"ai.onnx.preview::FlexAttention", flex_attention},
    {"com.microsoft::RotaryEmbedding", contrib_rotary_embedding},
};

}  // namespace
}  // namespace pdiff::nn
