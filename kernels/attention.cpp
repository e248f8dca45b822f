#include "kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "kernels/tile.h"

namespace pdiff::kernels {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

void apply_masks(const AttentionOptions& options, int64_t batch, int64_t head, int64_t query, float* scores,
                 int64_t keys) {
  const AttentionMask& mask = options.mask;
  const int64_t start = batch * mask.batch_stride + head * mask.head_stride + query * mask.query_stride;
  const Matrix row{scores, keys};
  if (mask.additive != nullptr) binary_tile(BinaryOp::add, row, {mask.additive + start}, row, {1, keys});
  if (mask.visible != nullptr) {
    for (int64_t key = 0; key < keys; ++key) scores[key] = mask.visible[start + key] ? scores[key] : kHidden;
  }
  if (options.causal) {
    std::fill(scores + std::clamp<int64_t>(query + options.past_keys + 1, 0, keys), scores + keys, kHidden);
  }
}

}  // namespace

void attention(const AttentionShape& shape, const float* q, const float* k, const float* v, float* out,
               const AttentionOptions& options) {
  if (shape.kv_heads < 1 || shape.heads % shape.kv_heads != 0) {
    throw std::invalid_argument("The query heads of an attention must be a multiple of its key and value heads");
  }
  // The queries of the heads that share keys lie one after another, so they form one product.
  const int64_t group = shape.heads / shape.kv_heads, rows = group * shape.queries;
  const float scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(std::max<int64_t>(shape.depth, 1))));

  const auto q_of = [&](int64_t kv_head) { return ConstMatrix{q, shape.depth}.at(kv_head * rows, 0); };
  const auto k_of = [&](int64_t kv_head) {
    return ConstMatrix{k, shape.depth}.at(kv_head * shape.keys, 0).transposed();
  };
  const auto v_of = [&](int64_t kv_head) { return ConstMatrix{v, shape.value_depth}.at(kv_head * shape.keys, 0); };
  const auto weigh = [&](int64_t kv_head, Block block, Matrix scores) {
    const Extent extent{1, shape.keys};
    for (int64_t i = 0; i < block.rows; ++i) {
      const Matrix row = scores.at(i, 0);
      const int64_t head = kv_head % shape.kv_heads * group + (block.row + i) / shape.queries;
      if (scale != 1) binary_tile(BinaryOp::mul, row, {&scale, 0, 0}, row, extent);
      apply_masks(options, kv_head / shape.kv_heads, head, (block.row + i) % shape.queries, row.data, shape.keys);
      if (std::all_of(row.data, row.data + shape.keys, [](float score) { return score == kHidden; })) {
        std::fill_n(row.data, shape.keys, 0.0F);
      } else {
        softmax_tile(row, row, extent);
      }
    }
  };
  const int64_t kv_heads = shape.batches * shape.kv_heads;
  multiply_chained({kv_heads, rows, shape.keys, shape.depth, shape.value_depth, q_of, k_of, v_of, {}, {}, weigh}, 0,
                   kv_heads * rows, out);
}

}  // namespace pdiff::kernels
