#include "runtime/ops/nn/heads.h"

#include <cmath>
#include <limits>

#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/support.h"

namespace pdiff::nn {
namespace {

/// Stacks the rows of the heads that share a matrix, so that it is packed once for all of them.
Value grouped_product(const Op& op, Value a, Value b) {
  require(a.dim(0) == b.dim(0) && b.dim(1) > 0 && a.dim(1) % b.dim(1) == 0,
          "{} batches of {} query heads do not fit {} batches of {} key or value heads", a.dim(0), a.dim(1), b.dim(0), b.dim(1));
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

Value merge_heads(Value x) { return prim::reshape(prim::swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

Value after_past(Value past, Value x) { return past ? concat({past, x}, 2) : x; }

Value attention_scores(const Op& op, Value q, Value k) {
  with_rank(q, 4, "the query");
  const double given = op.node().get_float("scale", 0);
  const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(q.dim(3)));
  return grouped_product(op, op.call("Mul", {q, prim::scalar(q, scale)}), prim::swap_axes(with_rank(k, 4, "the key"), 2, 3));
}

Value soft_capped(const Op& op, Value scores) {
  const float cap = op.node().get_float("softcap", 0);
  return cap > 0 ? prim::unary(UnaryOp::tanh, scores / prim::scalar(scores, cap)) * cap : scores;
}

Value weighted_values(const Op& op, Value weights, Value v) { return grouped_product(op, weights, with_rank(v, 4, "the value")); }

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

Value rotate_heads(Value x, Value cos, Value sin, bool interleaved) {
  const int64_t pairs = with_rank(cos, 3, "the cosines").dim(2);
  with_shape(sin, cos.shape(), "the sines");
  require(2 * pairs <= x.dim(3), "{} pairs do not fit in a head of size {}", pairs, x.dim(3));
  const auto spread = [&](Value table) {
    fitting(table, {x.dim(0), x.dim(2), pairs}, "the table of angles");
    return prim::reshape(table, {table.dim(0), 1, table.dim(1), pairs});
  };
  const int64_t step = interleaved ? 2 : 1;
  const Value a = prim::slice(x, 3, 0, pairs, step);
  const Value b = prim::slice(x, 3, interleaved ? 1 : pairs, pairs, step);
  const Shape part = joined(dims(x, 0, 3), interleaved ? Shape{pairs, 1} : Shape{1, pairs});
  const Value turned = concat({prim::reshape(a * spread(cos) - b * spread(sin), part), prim::reshape(b * spread(cos) + a * spread(sin), part)}, interleaved ? 4 : 3);
  return concat({prim::reshape(turned, joined(dims(x, 0, 3), {2 * pairs})), prim::slice(x, 3, 2 * pairs, x.dim(3) - 2 * pairs)}, 3);
}

Value table_rows(Value table, Value position_ids) {
  return prim::gather(with_rank(table, 2, "the table of angles"), with_rank(position_ids, 2, "position_ids"), 0);
}

}  // namespace pdiff::nn
