#include <algorithm>

#include "runtime/ops/nn/heads.h"
#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/support.h"
#include "runtime/ops/quantized/codes.h"

namespace pdiff::nn {
namespace {

struct Heads {
  Value q;
  Value k;
  Value v;
};

/// Cuts [batch, sequence, q + k + v] apart.
Heads split_packed(Value x, const Shape& widths, int64_t heads, int64_t kv_heads) {
  const int64_t width = with_rank(x, 3, "the packed input").dim(2);
  const auto fits = [&](int64_t part) { return part >= 0 && part <= width; };
  require(widths.size() == 3 && std::ranges::all_of(widths, fits) && widths[0] + widths[1] + widths[2] == width,
          "a width of {} does not split into {}", width, Listed{widths});
  return {split_heads(prim::slice(x, 2, 0, widths[0]), heads),
          split_heads(prim::slice(x, 2, widths[0], widths[1]), kv_heads),
          split_heads(prim::slice(x, 2, widths[0] + widths[1], widths[2]), kv_heads)};
}

/// Which keys a padding mask keeps. It holds lengths, ends followed by starts, or a flag for each key.
Value kept_keys(const Op& op, Value mask, Value scores) {
  const int64_t batch = scores.dim(0);
  mask = prim::widen(mask);
  if (mask.rank() == 1) {
    require(mask.size() == batch || mask.size() == 2 * batch, "a mask of shape {} is not supported",
            Listed{mask.shape()});
    const Value keys = positions(op, scores.dim(3));
    const auto part = [&](int64_t index) { return along_axis(prim::slice(mask, 0, index * batch, batch), 0, 4); };
    const Value before_end = prim::binary(BinaryOp::less, keys, part(0));
    return mask.size() == batch ? before_end : before_end * prim::binary(BinaryOp::less_equal, part(1), keys);
  }
  require(mask.rank() == 2 || mask.rank() == 3, "a mask of shape {} is not supported", Listed{mask.shape()});
  const Value flags = prim::reshape(mask, {mask.dim(0), 1, mask.rank() == 3 ? mask.dim(1) : 1, mask.dim(-1)});
  return prim::binary(BinaryOp::less, prim::scalar(mask, 0), fitting(flags, scores.shape(), "the mask"));
}

/// The scores of Attention and MultiHeadAttention, for keys that already include the past.
Value padded_scores(const Op& op, const Heads& heads, Value past_key, Value mask, Value bias) {
  Value scores = attention_scores(op, heads.q, heads.k);
  scores = plus(op, scores, fitting(bias, scores.shape(), "attention_bias"));
  if (mask) {
    const Value penalty = prim::scalar(scores, op.node().get_float("mask_filter_value", -10000));
    scores = scores + prim::select(kept_keys(op, mask, scores), prim::scalar(scores, 0), penalty);
  }
  const Band band{.right = op.node().get_int("unidirectional", 0) != 0 ? 0 : -1};
  return hide_outside(op, scores, band, prim::scalar(scores, past_key ? static_cast<double>(past_key.dim(2)) : 0));
}

Heads multi_head_inputs(const Op& op) {
  const int64_t count = positive_attribute(op.node(), "num_heads");
  const auto packed = [&](Value x, int64_t parts, int64_t index) {
    with_shape(x, {x.dim(0), x.dim(1), count, parts, x.dim(-1)}, "the packed input");
    return prim::swap_axes(pick(x, 3, index), 1, 2);
  };
  const Value query = float_input(op, 0);
  if (query.rank() == 5) return {packed(query, 3, 0), packed(query, 3, 1), packed(query, 3, 2)};
  const Value key = op.input(1);
  if (key.rank() == 5) return {split_heads(query, count), packed(key, 2, 0), packed(key, 2, 1)};
  const auto split = [&](Value x) { return x.rank() == 4 ? x : split_heads(x, count); };
  return {split_heads(query, count), split(key), split(op.input(2))};
}

void multi_head_attention(Op& op) {
  refuse_inputs(op, {8, 9}, "a shared cache buffer");
  Heads heads = multi_head_inputs(op);
  if (const Value bias = with_rank(op.optional_input(3), 1, "the bias")) {
    const auto width = [](Value x) { return x.dim(1) * x.dim(3); };
    const Heads parts = split_packed(along_axis(bias, 2, 3), {width(heads.q), width(heads.k), width(heads.v)},
                                     heads.q.dim(1), heads.q.dim(1));
    heads.q = heads.q + parts.q;
    // Keys and values that arrive as heads are a cache, and already have their bias.
    if (op.input(0).rank() == 5 || op.input(1).rank() != 4) heads = {heads.q, heads.k + parts.k, heads.v + parts.v};
  }
  heads = {heads.q, after_past(op.optional_input(6), heads.k), after_past(op.optional_input(7), heads.v)};
  const Value scores = padded_scores(op, heads, op.optional_input(6), op.optional_input(4), op.optional_input(5));
  op.set_output(merge_heads(weighted_values(op, prim::softmax_rows(scores), heads.v)));
  op.set_output(1, heads.k);
  op.set_output(2, heads.v);
  op.set_output(3, scores);
}

/// Self-attention from a projection that lacks only the bias in input 2. The cache stacks keys and values.
void attend_projected(Op& op, Value projection, Value mask, Value past, Value attention_bias) {
  require_default(op.node(), "do_rotary");
  require_default(op.node(), "past_present_share_buffer");
  const int64_t count = positive_attribute(op.node(), "num_heads");
  const int64_t width = projection.dim(-1);
  Heads heads = split_packed(plus(op, projection, with_shape(op.optional_input(2), {width}, "the bias")),
                             op.node().get_ints("qkv_hidden_sizes", Shape(3, width / 3)), count, count);
  const Value past_key = with_rank(past, 5, "the past") ? pick(past, 0, 0) : past;
  if (past) heads = {heads.q, after_past(past_key, heads.k), after_past(pick(past, 0, 1), heads.v)};
  const Value scores = padded_scores(op, heads, past_key, mask, attention_bias);
  op.set_output(merge_heads(weighted_values(op, prim::softmax_rows(scores), heads.v)));
  if (op.wants_output(1)) op.set_output(1, stack({heads.k, heads.v}, 0));
}

void self_attention(Op& op) {
  const Value projection = matrix_product(op, float_input(op, 0), with_rank(op.input(1), 2, "the weights"));
  attend_projected(op, projection, op.optional_input(3), op.optional_input(4), op.optional_input(5));
}

void quantized_self_attention(Op& op) {
  const Value projection =
      scaled_product(op.input(0), {op.input(3), op.optional_input(6)}, with_rank(op.input(1), 2, "the weights"),
                     {op.input(4), op.optional_input(7)});
  attend_projected(op, projection, op.optional_input(5), op.optional_input(8), {});
}

/// How many cached tokens come before the new ones, in each batch.
Shape past_lengths(const Op& op, int64_t batch, int64_t sequence, int64_t total) {
  Shape lengths = op.read_ints(5);
  require(std::ssize(lengths) == batch, "seqlens_k must have {} values, not {}", batch, lengths.size());
  for (int64_t& length : lengths) {
    require(length >= 0 && length < total, "seqlens_k holds {}, but total_sequence_length is {}", length, total);
    length = std::max<int64_t>(length + 1 - sequence, 0);
  }
  return lengths;
}

/// Puts the new tokens behind each batch's own past, in a cache with room for `total`.
Value updated_cache(Value past, Value x, const Shape& lengths, int64_t total) {
  const int64_t capacity = std::max(total, past ? past.dim(2) : 0);
  if (past) with_shape(past, {x.dim(0), x.dim(1), past.dim(2), x.dim(3)}, "the cache");
  std::vector<Value> batches;
  for (int64_t b = 0; b < x.dim(0); ++b) {
    require(lengths[b] <= (past ? past.dim(2) : 0), "the cache lacks the {} tokens that seqlens_k implies", lengths[b]);
    const Value kept = past ? prim::slice(prim::slice(past, 0, b, 1), 2, 0, lengths[b]) : past;
    batches.push_back(padded_to(after_past(kept, prim::slice(x, 0, b, 1)), 2, capacity, 0));
  }
  return prim::concat(batches, 0);
}

/// A softmax with one more score, whose weight is dropped.
Value softmax_with_sink(Value scores, Value sink) {
  const Value top = prim::binary(BinaryOp::max, prim::reduce_rows(ReduceOp::max, scores), sink);
  const Value powers = prim::unary(UnaryOp::exp, scores - top);
  return powers / (prim::reduce_rows(ReduceOp::sum, powers) + prim::unary(UnaryOp::exp, sink - top));
}

Heads group_query_inputs(const Op& op) {
  const int64_t count = positive_attribute(op.node(), "num_heads");
  const int64_t kv_count = positive_attribute(op.node(), "kv_num_heads");
  const Value query = float_input(op, 0);
  if (op.optional_input(1))
    return {split_heads(query, count), split_heads(op.input(1), kv_count), split_heads(op.input(2), kv_count)};
  const int64_t depth = query.dim(-1) / (count + 2 * kv_count);
  return split_packed(query, {count * depth, kv_count * depth, kv_count * depth}, count, kv_count);
}

void group_query_attention(Op& op) {
  const Node& node = op.node();
  refuse_inputs(op, {12, 13}, "a quantized cache");
  refuse_inputs(op, {14, 15}, "a norm of queries or keys");
  refuse_inputs(op, {16}, "query_seqlens");
  require_default(node, "sliding_window_cache");
  require_default(node, "qk_output");
  for (const char* name : {"k_quant_type", "v_quant_type"}) choice(node, name, {"NONE"});
  Heads heads = group_query_inputs(op);
  const int64_t sequence = heads.q.dim(2);
  const int64_t total = op.read_ints(6).empty() ? -1 : op.read_ints(6)[0];
  require(total >= sequence, "total_sequence_length is {}, but there are {} new tokens", total, sequence);
  const Shape lengths = past_lengths(op, heads.q.dim(0), sequence, total);
  const Value first_query = prim::widen(int_vector(op, lengths));

  if (node.get_int("do_rotary", 0) != 0) {
    Value ids = op.optional_input(9);
    if (!ids) ids = prim::narrow(along_axis(first_query, 0, 2) + positions(op, sequence), DType::i64);
    const Value cos = table_rows(op.input(7), ids);
    const Value sin = table_rows(op.input(8), ids);
    const bool interleaved = node.get_int("rotary_interleaved", 0) != 0;
    heads = {rotate_heads(heads.q, cos, sin, interleaved, true), rotate_heads(heads.k, cos, sin, interleaved, true),
             heads.v};
  }
  const Value k = updated_cache(op.optional_input(3), heads.k, lengths, total);
  const Value v = updated_cache(op.optional_input(4), heads.v, lengths, total);

  Value scores = soft_capped(op, attention_scores(op, heads.q, prim::slice(k, 2, 0, total)));
  scores = plus(op, scores, fitting(op.optional_input(10), scores.shape(), "attention_bias"));
  const int64_t window =
      node.get_int("local_window_size", -1) == -1 ? 0 : positive_attribute(node, "local_window_size");
  scores = hide_outside(op, scores, {window - 1, node.get_int("causal", 1) != 0 ? 0 : -1}, first_query);
  scores = hide_padding(op, scores, prim::widen(op.input(5)) + prim::scalar(scores, 1));
  Value sink = along_axis(with_shape(op.optional_input(11), {scores.dim(1)}, "head_sink"), 1, 4);
  if (!sink && node.get_int("smooth_softmax", 0) == 1) sink = prim::scalar(scores, 0);
  const Value weights = sink ? softmax_with_sink(scores, sink) : prim::softmax_rows(scores);
  op.set_output(merge_heads(weighted_values(op, weights, prim::slice(v, 2, 0, total))));
  op.set_output(1, k);
  op.set_output(2, v);
}

const OpFamily kFamily{
    {"com.microsoft::Attention", self_attention},
    {"com.microsoft::QAttention", quantized_self_attention, like_input<2>},
    {"com.microsoft::MultiHeadAttention", multi_head_attention},
    {"com.microsoft::GroupQueryAttention", group_query_attention},
};

}  // namespace
}  // namespace pdiff::nn
