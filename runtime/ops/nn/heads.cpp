#include "runtime/ops/nn/heads.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/rope.h"
#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/support.h"

namespace pdiff::nn {
namespace {

/// Stacks the rows of the heads that share a matrix, so that it is packed once for all of them.
Value grouped_product(const Op& op, Value a, Value b) {
  require(a.dim(0) == b.dim(0) && b.dim(1) > 0 && a.dim(1) % b.dim(1) == 0,
          "{} batches of {} query heads do not fit {} batches of {} key or value heads", a.dim(0), a.dim(1), b.dim(0),
          b.dim(1));
  const Value stacked = prim::reshape(a, {a.dim(0), b.dim(1), a.dim(1) / b.dim(1) * a.dim(2), a.dim(3)});
  return prim::reshape(matrix_product(op, stacked, b), joined(dims(a, 0, 3), {b.dim(3)}));
}

/// Compares at the full shape, so that the mask is made tile by tile and never stored.
Value hide_by_key(const Op& op, Value scores, BinaryOp comparison, Value bound, bool key_first) {
  const Value keys = prim::broadcast(positions(op, scores.dim(3)), scores.shape());
  return hide_unless(key_first ? prim::binary(comparison, keys, bound) : prim::binary(comparison, bound, keys), scores);
}

}  // namespace

Value split_heads(Value x, int64_t heads) {
  require(x.rank() == 3 && x.dim(2) % heads == 0, "shape {} does not split into {} heads", Listed{x.shape()}, heads);
  return prim::swap_axes(prim::reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
}

Value merge_heads(Value x) {
  return prim::reshape(prim::swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value after_past(Value past, Value x) { return past ? concat({past, x}, 2) : x; }

Value attention_scores(const Op& op, Value q, Value k) {
  with_rank(q, 4, "the query");
  const double given = op.node().get_float("scale", 0);
  const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(q.dim(3)));
  return grouped_product(op, op.call("Mul", {q, prim::scalar(q, scale)}),
                         prim::swap_axes(with_rank(k, 4, "the key"), 2, 3));
}

Value soft_capped(const Op& op, Value scores) {
  const float cap = op.node().get_float("softcap", 0);
  return cap > 0 ? prim::unary(UnaryOp::tanh, scores / prim::scalar(scores, cap)) * cap : scores;
}

Value weighted_values(const Op& op, Value weights, Value v) {
  return grouped_product(op, weights, with_rank(v, 4, "the value"));
}

Value hide_outside(const Op& op, Value scores, Band band, Value first_query) {
  if (band.left < 0 && band.right < 0) return scores;
  const Value queries = along_axis(positions(op, scores.dim(2)), 2, 4) + along_axis(first_query, 0, 4);
  const auto moved = [&](int64_t distance) { return queries + prim::scalar(queries, static_cast<double>(distance)); };
  if (band.right >= 0) scores = hide_by_key(op, scores, BinaryOp::less_equal, moved(band.right), true);
  if (band.left >= 0) scores = hide_by_key(op, scores, BinaryOp::less_equal, moved(-band.left), false);
  return scores;
}

Value hide_padding(const Op& op, Value scores, Value length) {
  return hide_by_key(op, scores, BinaryOp::less, along_axis(length, 0, 4), true);
}

Value hide_unless(Value visible, Value scores) {
  return prim::select(visible, scores, prim::scalar(scores, -std::numeric_limits<double>::infinity()));
}

Value rotate_heads(Value x, Value cos, Value sin, bool interleaved, bool tokens_first) {
  const int64_t pairs = with_rank(cos, 3, "the table of angles").dim(2);
  require(pairs > 0 && 2 * pairs <= x.dim(3), "{} pairs do not fit in a head of size {}", pairs, x.dim(3));
  const Shape rows{x.dim(0), x.dim(2), pairs};
  const auto table = [&](Value values) {
    with_shape(with_type(values, DType::f32, "the table of angles"), cos.shape(), "the table of sines");
    return prim::broadcast(fitting(values, rows, "the table of angles"), rows);
  };
  const kernels::Rope sizes{x.dim(1), x.dim(2), x.dim(3), 2 * pairs, interleaved, tokens_first};
  const Value stored = with_type(tokens_first ? prim::swap_axes(x, 1, 2) : x, DType::f32, "what is rotated");
  const Value y = prim::compute({stored, table(cos), table(sin)}, {DType::f32, stored.shape()},
                                [=](std::span<const Tensor> in, std::span<Tensor> out) {
                                  Shape own_rows(rows[0] * rows[1]);
                                  std::ranges::iota(own_rows, 0);
                                  kernels::Rope rope = sizes;
                                  rope.cos = in[1].values<float>();
                                  rope.sin = in[2].values<float>();
                                  rope.positions = own_rows;
                                  kernels::rotate(in[0].values<float>(), out[0].values<float>(), rope);
                                });
  return tokens_first ? prim::swap_axes(y, 1, 2) : y;
}

Value table_rows(Value table, Value position_ids) {
  return prim::gather(with_rank(table, 2, "the table of angles"), with_rank(position_ids, 2, "position_ids"), 0);
}

}  // namespace pdiff::nn
