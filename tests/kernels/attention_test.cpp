#include "kernels/attention.h"

#include <gtest/gtest.h>

#include <cmath>
#include <memory>
#include <stdexcept>
#include <vector>

#include "dice.h"

namespace pdiff::kernels {
namespace {

/// One query's result, in float64.
std::vector<double> attend(const AttentionShape& shape, const AttentionOptions& options, int64_t row, const Values& q,
                           const Values& k, const Values& v) {
  const int64_t query = row % shape.queries, head = row / shape.queries % shape.heads;
  const int64_t batch = row / shape.queries / shape.heads;
  const int64_t first_key = (batch * shape.kv_heads + head * shape.kv_heads / shape.heads) * shape.keys;
  const AttentionMask& mask = options.mask;
  std::vector<double> result(shape.value_depth);
  double total = 0;
  for (int64_t key = 0; key < shape.keys; ++key) {
    const int64_t at = batch * mask.batch_stride + head * mask.head_stride + query * mask.query_stride + key;
    if (options.causal && key > query + options.past_keys) continue;
    if (mask.visible != nullptr && !mask.visible[at]) continue;
    double score = 0;
    for (int64_t i = 0; i < shape.depth; ++i) {
      score += double{q[row * shape.depth + i]} * k[(first_key + key) * shape.depth + i];
    }
    score *= options.scale ? *options.scale : 1 / std::sqrt(shape.depth);
    const double weight = std::exp(score + (mask.additive != nullptr ? mask.additive[at] : 0));
    total += weight;
    for (int64_t i = 0; i < shape.value_depth; ++i) result[i] += weight * v[(first_key + key) * shape.value_depth + i];
  }
  for (double& value : result) value = total > 0 ? value / total : 0;
  return result;
}

TEST(Attention, MatchesFloat64) {
  Dice dice(8);
  for (int trial = 0; trial < 48; ++trial) {
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    const int64_t kv_heads = dice.between(1, 2), heads = kv_heads * dice.between(1, 3);
    const AttentionShape shape{
        2, heads, kv_heads, dice.near({1, 40}), dice.near({2, 70}), dice.near({8, 32}), dice.near({8})};
    const int64_t rows = 2 * heads * shape.queries, keys = 2 * kv_heads * shape.keys;
    const Values q = dice.noise(rows * shape.depth), k = dice.noise(keys * shape.depth);
    const Values v = dice.noise(keys * shape.value_depth), additive = dice.noise(rows * shape.keys);
    const auto visible = std::make_unique<bool[]>(additive.size());
    for (size_t i = 0; i < additive.size(); ++i) visible[i] = additive[i] > 0;

    AttentionOptions options{.causal = trial % 2 == 0, .past_keys = dice.one_of({0, shape.keys - shape.queries})};
    if (trial % 4 < 2) options.scale = 0.4F;
    options.mask = {trial % 3 == 1 ? additive.data() : nullptr, trial % 3 == 2 ? visible.get() : nullptr,
                    dice.between(0, 1) * heads * shape.queries * shape.keys,
                    dice.between(0, 1) * shape.queries * shape.keys, dice.between(0, 1) * shape.keys};
    Values out(rows * shape.value_depth, kUnwritten);
    attention(shape, q.data(), k.data(), v.data(), out.data(), options);
    for (int64_t row = 0; row < rows; ++row) {
      const std::vector<double> expected = attend(shape, options, row, q, k, v);
      for (int64_t i = 0; i < shape.value_depth; ++i) ASSERT_NEAR(out[row * shape.value_depth + i], expected[i], 2e-6);
    }
    on_every_backend([&] {
      Values again(out.size());
      attention(shape, q.data(), k.data(), v.data(), again.data(), options);
      EXPECT_TRUE(same_bits(again, out));
    });
  }
}

TEST(Attention, RefusesHeadsThatDoNotGroup) {
  EXPECT_THROW(attention({1, 3, 2}, nullptr, nullptr, nullptr, nullptr), std::invalid_argument);
}

}  // namespace
}  // namespace pdiff::kernels
