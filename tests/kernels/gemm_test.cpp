#include "kernels/gemm.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <memory>
#include <stdexcept>
#include <vector>

#include "dice.h"
#include "kernels/attention.h"

namespace pdiff::kernels {
namespace {

/// A batch of matrices in a random layout, served in place or through the scratch.
class Operand {
 public:
  Operand(Dice& dice, int64_t batches, Extent extent, const IntegerRange* range, float scale = 1)
      : copied_(dice.between(0, 3) == 0) {
    const int64_t gap = dice.one_of({0, 0, 3});
    switch (dice.between(0, 7)) {
      case 0: layout_ = {nullptr, 2 * extent.cols + gap, 2}; break;
      case 1: layout_ = {nullptr, gap == 0, gap != 0}; break;
      case 2:
      case 3:
      case 4: layout_ = {nullptr, 1, extent.rows + gap}; break;
      default: layout_ = {nullptr, extent.cols + gap, 1};
    }
    size_ = std::max<int64_t>((extent.rows - 1) * layout_.row_stride + (extent.cols - 1) * layout_.col_stride + 1, 0);
    values_ = range != nullptr ? dice.integers(batches * size_, *range) : dice.noise(batches * size_);
    for (float& value : values_) value *= scale;
  }

  ConstMatrix matrix(int64_t batch) const {
    return {values_.data() + batch * size_, layout_.row_stride, layout_.col_stride};
  }
  float at(int64_t batch, int64_t row, int64_t col) const { return *matrix(batch).at(row, col).data; }

  ConstMatrix operator()(int64_t batch, Block block, float* scratch) const {
    if (!copied_) return matrix(batch).at(block.row, block.col);
    for (int64_t i = 0; i < block.rows * block.cols; ++i) {
      scratch[i] = at(batch, block.row + i / block.cols, block.col + i % block.cols);
    }
    return {scratch, block.cols};
  }

 private:
  bool copied_;
  ConstMatrix layout_;
  int64_t size_;
  Values values_;
};

const IntegerRange* range_of(const Summation& summation, IntegerRange Summation::* side) {
  return summation.kind == Summation::Kind::exact ? &(summation.*side) : nullptr;
}

/// For the two formats with infinities, by way of float64.
float round_to(const FloatFormat& format, float x) {
  if (!std::isfinite(x) || x == 0) return x;
  const int exponent = std::max(std::ilogb(x), 1 - format.bias) - format.mantissa_bits;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(double{x}, -exponent)), exponent);
  return std::abs(rounded) >= std::ldexp(2.0, format.bias) ? x * kInf : static_cast<float>(rounded);
}

/// The documented order of a float32 sum of `x(step) * y(step)`.
template <class X, class Y>
float float32_sum(int64_t count, const X& x, const Y& y) {
  float sum = 0;
  for (int64_t start = 0; start < count; start += 256) {
    float chain = 0;
    for (int64_t step = start; step < std::min(count, start + 256); ++step) chain = std::fma(x(step), y(step), chain);
    sum = start == 0 ? chain : sum + chain;
  }
  return sum;
}

struct Shape {
  int64_t batches, m, n, k;
};

void check_product(Dice& dice, Shape shape, const Summation& summation) {
  const int64_t m = shape.m, n = shape.n, k = shape.k, size = shape.batches * m * n;
  SCOPED_TRACE(testing::Message() << shape.batches << " of " << m << " x " << n << " x " << k);
  const Operand a(dice, shape.batches, {m, k}, range_of(summation, &Summation::a_range));
  const Operand b(dice, shape.batches, {k, n}, range_of(summation, &Summation::b_range));
  const bool exact = summation.kind == Summation::Kind::exact;

  Values expected(size);
  std::vector<int64_t> expected_integers(size);
  for (int64_t i = 0; i < size; ++i) {
    const auto x = [&](int64_t step) { return a.at(i / (m * n), i / n % m, step); };
    const auto y = [&](int64_t step) { return b.at(i / (m * n), step, i % n); };
    if (summation.kind == Summation::Kind::float32) expected[i] = float32_sum(k, x, y);
    for (int64_t step = 0; step < k && summation.kind != Summation::Kind::float32; ++step) {
      expected_integers[i] += static_cast<int64_t>(x(step)) * static_cast<int64_t>(y(step));
      if (!exact) expected[i] = round_to(summation.format, std::fma(x(step), y(step), expected[i]));
    }
    if (exact) expected[i] = static_cast<float>(expected_integers[i]);
  }

  const Product product{shape.batches, m, n, k, a, b, summation};
  on_every_backend([&] {
    Values c(size, kUnwritten), seen(size, kUnwritten);
    std::atomic<int64_t> seen_count = 0;
    multiply(product, c.data(), [&](int64_t batch, Block block, Matrix values) {
      seen_count += block.rows * block.cols;
      for (int64_t row = 0; row < block.rows; ++row) {
        std::copy_n(values.at(row, 0).data, block.cols, &seen[(batch * m + block.row + row) * n + block.col]);
      }
    });
    EXPECT_TRUE(same_bits(c, expected));
    EXPECT_TRUE(same_bits(seen, expected));
    EXPECT_EQ(seen_count, size);
    if (!exact) return;
    std::vector<int64_t> integers(size, -1);
    multiply(product, integers.data());
    EXPECT_TRUE(integers == expected_integers);
  });
}

Shape small_shape(Dice& dice) {
  return {dice.one_of({1, 1, 3}), dice.near({1, 3, 6, 12}), dice.near({1, 4, 8, 16, 24, 32, 64}),
          dice.near({1, 4, 8, 16, 32, 48})};
}

/// Each crosses the edges of some kind of block.
constexpr Shape kEdgeShapes[] = {
    {1, 133, 17, 515}, {1, 130, 275, 9}, {1, 7, 270, 131},  {1, 50, 70, 530}, {1, 1, 2100, 37}, {1, 2, 37, 2100},
    {2, 2100, 1, 19},  {1, 33, 1, 2100}, {1, 1030, 2, 520}, {300, 2, 3, 4},   {1, 11, 9, 9000}, {40, 9, 9, 9},
    {2, 50, 5, 0},     {1, 0, 5, 5},     {1, 5, 0, 5},      {0, 5, 5, 5},
};

TEST(Multiply, FloatSumsKeepTheStatedOrder) {
  Dice dice(1);
  for (int trial = 0; trial < 300; ++trial) check_product(dice, small_shape(dice), {});
  // Deep enough for threads, with little else to share among them.
  for (int trial = 0; trial < 12; ++trial) {
    check_product(dice, {dice.between(1, 2), dice.between(1, 20), dice.between(1, 20), 6000}, {});
  }
  for (int layouts = 0; layouts < 4; ++layouts) {
    for (const Shape& shape : kEdgeShapes) check_product(dice, shape, {});
  }
}

TEST(Multiply, ExactSumsMatchIntegers) {
  const IntegerRange shifted{-30000, 35535}, far{1000000, 1000300};
  const Summation summations[] = {
      Summation::exact(shifted, kS8),      Summation::exact(kS8, kU16),         Summation::exact(kU8, kS8),
      Summation::exact(kS16, kS16),        Summation::exact(kU16, {-65535, 0}), Summation::exact(kU16, {-255, 255}),
      Summation::exact(kU16, {-999, 999}), Summation::exact(far, far),
  };
  Dice dice(2);
  for (const Summation& summation : summations) {
    for (int trial = 0; trial < 25; ++trial) check_product(dice, small_shape(dice), summation);
    check_product(dice, {1, 7, 19, 2100}, summation);
  }
  for (const Shape& shape : kEdgeShapes) check_product(dice, shape, summations[dice.between(0, 4)]);
}

/// The dot product of `count` copies of `x` and of `y`.
template <class Result>
Result repeated_sum(float x, float y, int64_t count, const Summation& summation) {
  const auto a = [&](int64_t, Block, float*) { return ConstMatrix{&x, 0, 0}; };
  const auto b = [&](int64_t, Block, float*) { return ConstMatrix{&y, 0, 0}; };
  Result sum{};
  multiply({1, 1, 1, count, a, b, summation}, &sum);
  return sum;
}

TEST(Multiply, ExactSumsOfExtremesNeverOverflow) {
  constexpr int64_t kCount = 5120;
  on_every_backend([&] {
    for (const IntegerRange a : {kU16, kS16, kU8, kS8}) {
      for (const IntegerRange b : {kU16, kS16, kU8, kS8}) {
        for (const int64_t x : {a.min, a.max}) {
          for (const int64_t y : {b.min, b.max}) {
            EXPECT_EQ(repeated_sum<int64_t>(x, y, kCount, Summation::exact(a, b)), kCount * x * y);
          }
        }
      }
    }
  });
  constexpr int64_t kBeyondDoubles = (1 << 21) + 77;
  EXPECT_EQ(repeated_sum<float>(65535, 65535, kBeyondDoubles, Summation::exact(kU16, kU16)),
            static_cast<float>(kBeyondDoubles * 65535 * 65535));
}

TEST(Multiply, ExactSumsHoldOnEitherSideOf32Bits) {
  const IntegerRange shifted{-30000, 35535};
  Dice dice(12);
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t m = dice.near({6, 13}), n = dice.near({8, 33}), k = dice.near({16, 300});
    // Few large factors, as after a softmax, whose products with 35000 come near 2^31.
    Values a(m * k), b = dice.integers(k * n, trial % 2 == 0 ? shifted : IntegerRange{35000, 35535});
    for (int64_t i = 0; i < 2 * m; ++i)
      a[i / 2 * k + dice.between(0, k - 1)] = static_cast<float>(dice.between(0, 10 * trial) + 29900);
    std::vector<int64_t> expected(m * n), sums(m * n);
    for (int64_t i = 0; i < m * n * k; ++i) {
      expected[i / k] +=
          static_cast<int64_t>(a[i / (n * k) * k + i % k]) * static_cast<int64_t>(b[i % k * n + i / k % n]);
    }
    const auto left = [&](int64_t, Block block, float*) { return ConstMatrix{a.data(), k}.at(block.row, block.col); };
    const auto right = [&](int64_t, Block block, float*) { return ConstMatrix{b.data(), n}.at(block.row, block.col); };
    on_every_isa([&] {
      multiply({1, m, n, k, left, right, Summation::exact(kU16, shifted)}, sums.data());
      EXPECT_TRUE(sums == expected) << "trial " << trial;
    });
  }
}

TEST(Multiply, CallbacksMayMultiplyToo) {
  constexpr int64_t kSize = 150;
  Dice dice(9);
  const Values a = dice.noise(kSize * 600), b = dice.noise(600 * kSize);
  Values expected(kSize * kSize), c(expected.size());
  const ConstMatrix left{a.data(), 600}, right{b.data(), kSize};
  gemm(kSize, kSize, 600, left, right, expected.data());
  const auto left_block = [&](int64_t, Block block, float*) {
    Values other(64 * 64);
    gemm(64, 64, 300, left, right.at(1, 1), other.data());
    return left.at(block.row, block.col);
  };
  const auto right_block = [&](int64_t, Block block, float*) { return right.at(block.row, block.col); };
  multiply({1, kSize, kSize, 600, left_block, right_block}, c.data());
  EXPECT_TRUE(same_bits(c, expected));
}

TEST(Multiply, RefusesWhatCannotBeExact) {
  EXPECT_THROW(repeated_sum<int64_t>(1, 1, 1, {}), std::invalid_argument);
  EXPECT_THROW(repeated_sum<float>(1, 1, 1, Summation::exact({-1, 65535}, kS8)), std::invalid_argument);
}

TEST(Multiply, NarrowSumsRoundEveryStep) {
  Dice dice(3);
  for (const FloatFormat& format : {kBf16, kFp16}) {
    for (int trial = 0; trial < 40; ++trial) check_product(dice, small_shape(dice), Summation::narrow(format));
    check_product(dice, {1, 7, 19, 1100}, Summation::narrow(format));
  }
}

TEST(Multiply, NarrowSumsStallAndOverflow) {
  on_every_backend([] {
    EXPECT_EQ(repeated_sum<float>(1, 1, 4096, {}), 4096);
    EXPECT_EQ(repeated_sum<float>(1, 1, 4096, Summation::narrow(kFp16)), 2048);
    EXPECT_EQ(repeated_sum<float>(1, 1, 4096, Summation::narrow(kBf16)), 256);
    EXPECT_EQ(repeated_sum<float>(300, 300, 1, Summation::narrow(kFp16)), kInf);
  });
}

/// Rounds as `round_to` does, at a scale where fp16 flushes many of the values.
struct RoundedOperand {
  RoundedOperand(Dice& dice, int64_t batches, Extent extent) : operand(dice, batches, extent, nullptr, 0x1p-22F) {
    const int64_t choice = dice.between(0, 2);
    if (choice > 0) rounding = Rounding::to(choice == 1 ? kBf16 : kFp16);
    for (int64_t i = 0; i < batches * extent.rows * extent.cols; ++i) {
      const float x = operand.at(i / (extent.rows * extent.cols), i / extent.cols % extent.rows, i % extent.cols);
      values.push_back(choice > 0 ? round_to(rounding.format, x) : x);
      flushed += x != 0 && values.back() == 0;
    }
  }

  Operand operand;
  Rounding rounding;
  Values values;
  int64_t flushed = 0;
};

void check_rounded_operands(Dice& dice, Shape shape) {
  const int64_t m = shape.m, n = shape.n, k = shape.k;
  SCOPED_TRACE(testing::Message() << shape.batches << " of " << m << " x " << n << " x " << k);
  const RoundedOperand a(dice, shape.batches, {m, k}), b(dice, shape.batches, {k, n});
  Values expected(shape.batches * m * n);
  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    expected[i] = float32_sum(
        k, [&](int64_t step) { return a.values[i / n * k + step]; },
        [&](int64_t step) { return b.values[(i / (m * n) * k + step) * n + i % n]; });
  }
  on_every_backend([&] {
    Values c(expected.size(), kUnwritten);
    LossCounts a_losses, b_losses;
    multiply({shape.batches, m, n, k, a.operand, b.operand, {}, {a.rounding, &a_losses}, {b.rounding, &b_losses}},
             c.data());
    EXPECT_TRUE(same_bits(c, expected));
    EXPECT_EQ(a_losses.flushed, a.flushed);
    EXPECT_EQ(b_losses.flushed, b.flushed);
  });
}

TEST(Multiply, RoundsOperandsAsItReadsThemAndCountsEachLossOnce) {
  Dice dice(11);
  for (int trial = 0; trial < 150; ++trial) check_rounded_operands(dice, small_shape(dice));
  for (const Shape& shape : kEdgeShapes) {
    for (int trial = 0; trial < 3 && shape.m * shape.n > 0; ++trial) check_rounded_operands(dice, shape);
  }
}

TEST(Gemm, RoundsTheWeightsAndThenTheBiasedSums) {
  Dice dice(7);
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t m = dice.near({1, 20}), n = dice.near({8, 300}), k = dice.near({8, 140});
    const Operand a(dice, 1, {m, k}, nullptr), b(dice, 1, {k, n}, nullptr);
    const Values bias = dice.noise(n);
    Values expected(m * n), c(m * n);
    for (int64_t i = 0; i < m * n; ++i) {
      float sum = 0;
      for (int64_t step = 0; step < k; ++step) {
        sum = std::fma(a.at(0, i / n, step), round_to(kBf16, b.at(0, step, i % n)), sum);
      }
      expected[i] = round_to(kFp16, sum + bias[i % n]);
    }
    gemm(m, n, k, a.matrix(0), b.matrix(0), c.data(), {bias.data(), Rounding::to(kBf16), Rounding::to(kFp16)});
    EXPECT_TRUE(same_bits(c, expected)) << "trial " << trial;
  }
}

TEST(MultiplyChained, GivesTheBitsOfTwoProducts) {
  const Summation summations[] = {
      {}, {}, Summation::exact(kU16, kS8), Summation::exact(kU16, kU16), Summation::narrow(kBf16)};
  Dice dice(4);
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t heads = dice.between(1, 3), queries = dice.near({1, 6, 13, 97});
    const int64_t keys = trial % 19 == 0 ? 0 : dice.near({1, 16, 64, 270});
    const int64_t depth = trial % 19 == 4 ? 0 : dice.near({1, 8, 16, queries < 20 ? 270 : 3});
    const int64_t value_depth = dice.near({1, 8, 16, queries < 20 ? 270 : 3});
    const Summation& summation = summations[trial % std::size(summations)];
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    const Operand q(dice, heads, {queries, depth}, range_of(summation, &Summation::a_range));
    const Operand k(dice, heads, {depth, keys}, range_of(summation, &Summation::b_range));
    const Operand v(dice, heads, {keys, value_depth}, range_of(summation, &Summation::b_range));
    const auto weigh = [&](int64_t head, Block block, Matrix scores) {
      for (int64_t row = 0; row < block.rows; ++row) {
        for (int64_t col = 0; col < block.cols; ++col) {
          float& score = *scores.at(row, col).data;
          score = static_cast<float>((std::bit_cast<uint32_t>(score) + head + block.row + row) % 251);
        }
      }
    };

    Values weights(heads * queries * keys), expected(heads * queries * value_depth);
    multiply({heads, queries, keys, depth, q, k, summation}, weights.data(), weigh);
    const auto weights_of = [&](int64_t head, Block block, float*) {
      return ConstMatrix{weights.data(), keys}.at(head * queries + block.row, block.col);
    };
    multiply({heads, queries, value_depth, keys, weights_of, v, summation}, expected.data());
    const int64_t begin = dice.one_of({0, dice.between(0, heads * queries)});
    const int64_t end = dice.one_of({heads * queries, dice.between(begin, heads * queries)});
    std::fill_n(expected.begin(), begin * value_depth, kUnwritten);
    std::fill(expected.begin() + end * value_depth, expected.end(), kUnwritten);

    const auto q_of = [&](int64_t head) { return q.matrix(head); };
    const auto k_of = [&](int64_t head) { return k.matrix(head); };
    const auto v_of = [&](int64_t head) { return v.matrix(head); };
    on_every_backend([&] {
      Values out(expected.size(), kUnwritten);
      multiply_chained({heads, queries, keys, depth, value_depth, q_of, k_of, v_of, summation, summation, weigh}, begin,
                       end, out.data());
      EXPECT_TRUE(same_bits(out, expected));
    });
  }
}

}  // namespace
}  // namespace pdiff::kernels
