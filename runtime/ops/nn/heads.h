#pragma once

#include <cstdint>

#include "runtime/ops/core/op.h"

// The steps of attention, on [batch, heads, sequence, depth] tensors. The executor fuses them, so that the
// [batch, heads, queries, keys] scores never exist whole.
namespace pdiff::nn {

/// From [batch, sequence, heads * depth], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);

/// The cache, if there is one, followed by the new keys or values.
Value after_past(Value past, Value x);

/// Q K^T times the node's `scale`, which if absent or 0 is 1/sqrt(depth). Adjacent query heads share a key head.
Value attention_scores(const Op& op, Value q, Value k);
/// Applies the node's `softcap`, if any.
Value soft_capped(const Op& op, Value scores);
Value weighted_values(const Op& op, Value weights, Value v);

/// The keys that a query may see, by their distance from it. A negative limit is no limit.
struct Band {
  int64_t left = -1;
  int64_t right = -1;
};

// Hidden scores become -inf. `first_query`, the position of query 0 among the keys, and `length` are float32: one
// value, or one for each batch.

Value hide_outside(const Op& op, Value scores, Band band, Value first_query);
Value hide_padding(const Op& op, Value scores, Value length);
Value hide_unless(Value visible, Value scores);

/// Rotates the start of each head by [batch or 1, sequence, pairs] tables. `tokens_first` spares a copy
/// where `x` comes from `split_heads`.
Value rotate_heads(Value x, Value cos, Value sin, bool interleaved, bool tokens_first);

/// The rows of a [positions, pairs] table for [batch, sequence] positions.
Value table_rows(Value table, Value position_ids);

}  // namespace pdiff::nn
