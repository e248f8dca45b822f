#include "kernels/tile.h"

#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "backends.h"
#include "kernels/activation.h"
#include "kernels/norm.h"
#include "kernels/rope.h"
#include "kernels/rounding.h"
#include "kernels/scalar_math.h"
#include "kernels/statistics.h"

namespace pdiff::kernels {
namespace {

/// A matrix whose last float lies just before a page that faults.
class Fenced {
 public:
  Fenced(Random& random, Extent extent, int64_t row_stride, int64_t col_stride)
      : pages_(static_cast<char*>(mmap(nullptr, 2 * kSize, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0))) {
    mprotect(pages_, kSize, PROT_READ | PROT_WRITE);
    const int64_t count = (extent.rows - 1) * row_stride + (extent.cols - 1) * col_stride + 1;
    values_ = {reinterpret_cast<float*>(pages_ + kSize) - count, static_cast<size_t>(count)};
    const Values choices = special_values();
    for (float& value : values_) value = choices[random.below(std::ssize(choices))];
    matrix = {values_.data(), row_stride, col_stride};
  }
  Fenced(const Fenced&) = delete;
  ~Fenced() { munmap(pages_, 2 * kSize); }

  float at(int64_t row, int64_t col) const { return *matrix.at(row, col).data; }
  void fill(Random& random) const { std::ranges::copy(normal_values(random, std::ssize(values_)), values_.begin()); }
  Matrix output() const { return {values_.data(), matrix.row_stride}; }
  Values values() const { return {values_.begin(), values_.end()}; }

  ConstMatrix matrix;

 private:
  static constexpr size_t kSize = 1 << 16;
  char* pages_;
  std::span<float> values_;
};

/// Dense, with gaps, one row for all, one value per row, or one value.
Fenced any_operand(Random& random, Extent extent) {
  const int64_t col_stride = random.below(3) == 0 ? 0 : 1, width = col_stride == 0 ? 1 : extent.cols;
  const int64_t row_strides[] = {width, width, width + 2, 0};
  return {random, extent, row_strides[random.below(4)], col_stride};
}

/// `run` must write `expected(row, col)` to the tile, and nothing between its rows.
template <class Run, class Expected>
void expect_tile(const Fenced& y, Extent extent, const Run& run, const Expected& expected) {
  Values wanted = y.values();
  for (int64_t row = 0; row < extent.rows; ++row) {
    for (int64_t col = 0; col < extent.cols; ++col) wanted[row * y.matrix.row_stride + col] = expected(row, col);
  }
  run(y.output());
  EXPECT_TRUE(same_bits(y.values(), wanted));
}

template <class Check>
void for_random_tiles(const Check& check) {
  on_every_isa([&] {
    for (int seed = 0; seed < 200; ++seed) {
      SCOPED_TRACE(seed);
      Random random(seed);
      const Extent extent{1 + random.below(20), seed % 8 == 0 ? 1 : 1 + random.below(50)};
      check(random, extent, Fenced(random, extent, extent.cols + 3 * random.below(2), 1));
    }
  });
}

float least(float a, float b) {
  if (std::isnan(a) || std::isnan(b)) return kNan;
  return a < b || (a == b && std::signbit(a)) ? a : b;
}

float greatest(float a, float b) { return -least(-a, -b); }

TEST(Tile, CopiesWithAnyStrides) {
  for_random_tiles([](Random& random, Extent extent, const Fenced& y) {
    const int64_t strides[] = {0, 1, 1, 2, extent.rows + 1, extent.cols};
    const Fenced x{random, extent, strides[random.below(6)], strides[random.below(6)]};
    expect_tile(
        y, extent, [&](Matrix out) { copy_tile(x.matrix, out, extent); },
        [&](int64_t row, int64_t col) { return x.at(row, col); });
  });
}

TEST(Tile, BroadcastsBinaryOperands) {
  static const std::map<BinaryOp, float (*)(float, float)> kDefinitions = {
      {BinaryOp::add, [](float a, float b) { return a + b; }},
      {BinaryOp::sub, [](float a, float b) { return a - b; }},
      {BinaryOp::mul, [](float a, float b) { return a * b; }},
      {BinaryOp::div, [](float a, float b) { return a / b; }},
      {BinaryOp::min, least},
      {BinaryOp::max, greatest},
      {BinaryOp::less, [](float a, float b) { return a < b ? 1.0F : 0.0F; }},
      {BinaryOp::less_equal, [](float a, float b) { return a <= b ? 1.0F : 0.0F; }},
      {BinaryOp::equal, [](float a, float b) { return a == b ? 1.0F : 0.0F; }},
      {BinaryOp::pow, [](float a, float b) {
         float alone = 0;
         binary_tile(BinaryOp::pow, {&a, 0, 0}, {&b, 0, 0}, {&alone}, {1, 1});
         return alone;
       }}};
  for_random_tiles([](Random& random, Extent extent, const Fenced& y) {
    const Fenced a = any_operand(random, extent), b = any_operand(random, extent);
    const Fenced& left = random.below(4) == 0 ? y : a;
    const auto op = static_cast<BinaryOp>(random.below(std::ssize(kDefinitions)));
    expect_tile(
        y, extent, [&](Matrix out) { binary_tile(op, left.matrix, b.matrix, out, extent); },
        [&](int64_t row, int64_t col) { return kDefinitions.at(op)(left.at(row, col), b.at(row, col)); });
  });
}

TEST(Tile, RoundsABinaryResultAsTheSeparateKernelsDo) {
  static constexpr Rounding kRoundings[] = {Rounding::to(kBf16), Rounding::to(kFp16), Rounding::to(kFp8E4M3, true),
                                            Rounding::to(kS8), Rounding::to(IntegerRange{1, 4})};
  for_random_tiles([](Random& random, Extent extent, const Fenced& y) {
    const Fenced a = any_operand(random, extent), b = any_operand(random, extent);
    const Fenced scales(random, extent, random.below(2), 0);
    // Special values alone would never take the quick path.
    if (random.below(2) == 0) {
      a.fill(random);
      b.fill(random);
    }
    const auto op = static_cast<BinaryOp>(random.below(static_cast<int>(BinaryOp::min) + 1));
    const Rounding& rounding = kRoundings[random.below(std::ssize(kRoundings))];
    const ConstMatrix scale = random.below(2) == 0 ? scales.matrix : ConstMatrix{};
    Values separate(extent.rows * extent.cols);
    const Matrix steps{separate.data(), extent.cols};
    LossCounts expected, losses;
    binary_tile(op, a.matrix, b.matrix, steps, extent);
    round_tile(rounding, steps, steps, extent, &expected);
    if (scale.data != nullptr) binary_tile(BinaryOp::mul, steps, scale, steps, extent);
    expect_tile(
        y, extent,
        [&](Matrix out) { round_binary_tile({op, a.matrix, b.matrix, rounding, scale, &losses}, out, extent); },
        [&](int64_t row, int64_t col) { return *steps.at(row, col).data; });
    EXPECT_EQ(losses.clipped, expected.clipped);
    EXPECT_EQ(losses.flushed, expected.flushed);
  });
}

TEST(Tile, Clamps) {
  on_every_isa([] {
    const Values x = special_values();
    for (const float low : x) {
      for (const float high : x) {
        Values expected, y(x.size());
        for (const float value : x) expected.push_back(least(greatest(value, low), high));
        clamp_tile({x.data()}, low, high, {y.data()}, {1, std::ssize(x)});
        ASSERT_TRUE(same_bits(y, expected)) << low << " to " << high;
      }
    }
  });
}

TEST(Tile, ClampsAfterAShiftOfEachRow) {
  for_random_tiles([](Random& random, Extent extent, const Fenced& y) {
    const Fenced x = any_operand(random, extent), shift = any_operand(random, extent);
    if (x.matrix.col_stride == 0) return;
    expect_tile(
        y, extent, [&](Matrix out) { clamp_tile(x.matrix, -0.5F, 1, out, extent, shift.matrix); },
        [&](int64_t row, int64_t col) { return least(greatest(x.at(row, col) + shift.at(row, 0), -0.5F), 1); });
  });
}

TEST(Tile, Selects) {
  for_random_tiles([](Random& random, Extent extent, const Fenced& y) {
    const Fenced flag = any_operand(random, extent), a = any_operand(random, extent), b = any_operand(random, extent);
    expect_tile(
        y, extent, [&](Matrix out) { select_tile(flag.matrix, a.matrix, b.matrix, out, extent); },
        [&](int64_t row, int64_t col) { return flag.at(row, col) != 0 ? a.at(row, col) : b.at(row, col); });
  });
}

TEST(Tile, GivesEachValueTheBitsThatItGetsAlone) {
  for_random_tiles([](Random& random, Extent extent, const Fenced& y) {
    const auto op = static_cast<UnaryOp>(random.below(static_cast<int>(UnaryOp::gelu_tanh) + 1));
    expect_tile(
        y, extent, [&](Matrix out) { unary_tile(op, out, out, extent); },
        [&](int64_t row, int64_t col) {
          float alone = 0;
          unary_tile(op, y.matrix.at(row, col), {&alone}, {1, 1});
          return alone;
        });
  });
}

TEST(Tile, ReducesInTheStatedOrder) {
  on_every_isa([] {
    Random random(8);
    for (int64_t width = 0; width < 100; ++width) {
      Values x = normal_values(random, width), lanes(16);
      if (width % 5 == 1) x[random.below(width)] = kNan;
      for (float& value : x) value *= width % 5 == 2 ? 0 : 1;
      for (int64_t i = 0; i < width; ++i) lanes[i % 16] += x[i];
      for (int half = 8; half > 0; half /= 2) {
        for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
      }
      Values results;
      for (const ReduceOp op : {ReduceOp::sum, ReduceOp::mean, ReduceOp::min, ReduceOp::max}) {
        reduce_tile(op, {x.data()}, &results.emplace_back(), {1, width});
      }
      EXPECT_TRUE(same_bits(results, {lanes[0], lanes[0] / width, std::accumulate(x.begin(), x.end(), kInf, least),
                                      std::accumulate(x.begin(), x.end(), -kInf, greatest)}))
          << width;
    }
  });
}

TEST(Softmax, MatchesFloat64) {
  Random random(9);
  for (const int64_t width : {1, 5, 16, 29, 64, 1356}) {
    for (const double deviation : {1, 30}) {
      const Values x = normal_values(random, 3 * width, deviation);
      on_every_isa([&] {
        Values y = x;
        softmax(y, y, width);
        for (int64_t start = 0; start < 3 * width; start += width) {
          const float high = *std::max_element(x.begin() + start, x.begin() + start + width);
          double sum = 0;
          for (int64_t i = start; i < start + width; ++i) sum += std::exp(static_cast<double>(x[i] - high));
          for (int64_t i = start; i < start + width; ++i) {
            const double exact = std::exp(static_cast<double>(x[i] - high)) / sum;
            ASSERT_NEAR(y[i], exact, 1e-6 * exact + 0x1p-148);
          }
        }
      });
    }
  }
}

TEST(Softmax, HandlesMasksAndNan) {
  on_every_isa([] {
    Values x{-kInf, -kInf, -kInf, 7, -kInf, 7, -3e38F, 3e38F, 0, 1, kNan, 2, 1, kInf, 2};
    softmax(x, x, 3);
    EXPECT_TRUE(same_bits(x, {kNan, kNan, kNan, 0.5F, 0, 0.5F, 0, 1, 0, kNan, kNan, kNan, kNan, kNan, kNan}));
  });
}

TEST(Norm, MatchesFloat64) {
  Random random(10);
  for (const int64_t width : {1, 7, 64, 333}) {
    const Values x = normal_values(random, 120 * width), scale = normal_values(random, width);
    const Values shift = normal_values(random, width);
    for (const auto norm : {rms_norm, layer_norm}) {
      Values y = x, narrow(x.size());
      norm(y, y, width, {1e-3F, scale, shift});
      for (int64_t start = 0; start < std::ssize(x); start += width) {
        const auto row = std::span(x).subspan(start, width);
        const double mean = norm == rms_norm ? 0 : std::accumulate(row.begin(), row.end(), 0.0) / width;
        double variance = 1e-3;
        for (const float value : row) variance += (value - mean) * (value - mean) / width;
        for (int64_t i = 0; i < width; ++i) {
          ASSERT_NEAR(y[start + i], (row[i] - mean) / std::sqrt(variance) * scale[i] + shift[i], 4e-6);
        }
      }
      round_values(y, y, Rounding::to(kFp16));
      on_every_backend([&] {
        norm(x, narrow, width, {1e-3F, scale, shift, Rounding::to(kFp16)});
        EXPECT_TRUE(same_bits(narrow, y));
      });
    }
  }
  Values x(6);
  EXPECT_THROW(rms_norm(x, x, 4), std::invalid_argument);
  EXPECT_THROW(rms_norm(x, x, 3, {.scale = x}), std::invalid_argument);
}

TEST(Rope, TurnsPairsInEveryLayout) {
  for (int seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const int64_t batches = 2, heads = 3, tokens = 130, pairs = 1 + random.below(35), size = 2 * pairs + seed % 3 * 5;
    const Values x = normal_values(random, batches * heads * tokens * size);
    const Values cos = normal_values(random, tokens * pairs), sin = normal_values(random, tokens * pairs);
    std::vector<int64_t> positions((seed & 4) != 0 ? batches * tokens : 0);
    for (int64_t& position : positions) position = random.below(tokens);
    const Rope rope{heads, tokens, size,     seed % 3 == 0 ? 0 : 2 * pairs, (seed & 1) != 0, (seed & 2) != 0,
                    cos,   sin,    positions};
    Values expected = x;
    for (int64_t head = 0; head < batches * heads * tokens; ++head) {
      const int64_t token = (rope.tokens_first ? head / heads : head) % tokens;
      const int64_t row = positions.empty() ? token : positions[head / (heads * tokens) * tokens + token];
      for (int64_t pair = 0; pair < pairs; ++pair) {
        const int64_t a = head * size + (rope.interleaved ? 2 * pair : pair), b = a + (rope.interleaved ? 1 : pairs);
        expected[a] = x[a] * cos[row * pairs + pair] - x[b] * sin[row * pairs + pair];
        expected[b] = x[a] * sin[row * pairs + pair] + x[b] * cos[row * pairs + pair];
      }
    }
    on_every_backend([&] {
      Values y(x.size()), in_place = x;
      rotate(x, y, rope);
      rotate(in_place, in_place, rope);
      EXPECT_TRUE(same_bits(y, expected));
      EXPECT_TRUE(same_bits(in_place, expected));
    });
  }
  Values x(4), table(1);
  EXPECT_THROW(rotate(x, x, {.tokens = 2, .head_size = 2, .cos = table, .sin = table}), std::invalid_argument);
}

TEST(Drift, IsRightAtEveryMagnitude) {
  Random random(11);
  for (const double size : {1e-42, 1e-25, 1e-16, 1.0, 1e17, 1e37}) {
    for (const double gain : {1.0, -1e-3}) {
      Values r = normal_values(random, 34003, size), c = normal_values(random, 34003, size / 100);
      double signal = 0, energy = 0, noise = 0, dot = 0, largest = 0;
      for (size_t i = 0; i < r.size(); ++i) {
        c[i] = static_cast<float>((r[i] + c[i]) * gain);
        const double a = r[i], b = c[i];
        signal += a * a, energy += b * b, noise += (a - b) * (a - b), dot += a * b;
        largest = std::max(largest, std::abs(a - b));
      }
      on_every_isa([&] {
        const DriftStatistics drift = measure_drift(r, c);
        EXPECT_NEAR(drift.sqnr_db(), 10 * std::log10(signal / noise), 1e-5);
        EXPECT_NEAR(drift.cosine(), dot / std::sqrt(signal * energy), gain == 1 ? 1e-9 : 1e-6);
        EXPECT_NEAR(drift.mse() * r.size() / noise, 1, 1e-6);
        EXPECT_NEAR(drift.max_abs_error / largest, 1, 1e-7);
        EXPECT_EQ(drift.reference.min, *std::ranges::min_element(r));
        EXPECT_EQ(drift.candidate.max, *std::ranges::max_element(c));
      });
    }
  }
}

TEST(Drift, ForgivesOnlyTheSameNonfiniteValues) {
  on_every_isa([] {
    Values r(100, 2);
    r[3] = -kInf, r[50] = kNan;
    Values c = r;
    EXPECT_EQ(measure_drift(r, c).sqnr_db(), kInf);
    EXPECT_EQ(measure_drift(r, c).cosine(), 1);
    c[3] = kInf, c[99] = kNan;
    const DriftStatistics drift = measure_drift(r, c);
    EXPECT_EQ(drift.sqnr_db(), -kInf);
    EXPECT_EQ(drift.nonfinite_mismatches, 2);
    EXPECT_EQ(drift.finite_count, 97);
    EXPECT_EQ(drift.candidate.nans, 2);
    EXPECT_EQ(drift.candidate.infinities, 1);
    EXPECT_EQ(drift.reference.min, 2);
    EXPECT_EQ(measure_drift(Values(100, 0), Values(100, 1e-30F)).sqnr_db(), -kInf);
  });
  const std::vector<double> large{0x1p40, 1}, next{0x1p40 + 1, 1};
  EXPECT_EQ(measure_drift(large, next).max_abs_error, 1);
}

/// A hash of the bits of results, by kernel family.
std::map<std::string, uint64_t> hash_kernels() {
  std::map<std::string, uint64_t> hashes;
  const auto mix = [&](const char* family, double result) {
    uint64_t& hash = hashes[family];
    const auto bits = std::bit_cast<uint64_t>(std::isnan(result) ? kNan : result);
    for (int shift = 0; shift < 64; shift += 8) hash = (hash ^ (bits >> shift & 0xff)) * 0x100000001b3;
  };
  constexpr int64_t kRows = 40, kWidth = 106;
  Random random(12, "golden");
  const Values wild = wild_values(random, kRows * kWidth), plain = normal_values(random, kRows * kWidth, 3);
  const std::span<const float> row(plain.data(), kWidth), table(plain.data(), kRows * 20);
  Values y(wild.size());
  const auto record = [&](const char* family) {
    for (const float result : y) mix(family, result);
  };
  const Matrix out{y.data(), kWidth};
  for (int op = 0; op <= static_cast<int>(UnaryOp::gelu_tanh); ++op) {
    apply_unary(static_cast<UnaryOp>(op), wild, y), record("unary");
  }
  for (int op = 0; op <= static_cast<int>(BinaryOp::equal); ++op) {
    binary_tile(static_cast<BinaryOp>(op), {wild.data(), kWidth}, {plain.data(), kWidth}, out, {kRows, kWidth});
    record("binary");
  }
  for (const Values& x : {wild, plain}) {
    for (const Rounding& rounding :
         {Rounding::to(kBf16), Rounding::to(kFp16), Rounding::to(kFp8E4M3, true), Rounding::to(kU8)}) {
      quantize_dequantize(x, y, {rounding, row}), record("rounding");
    }
    softmax(x, y, kWidth), record("softmax");
    reduce_tile(ReduceOp::sum, {x.data(), kWidth}, y.data(), {kRows, kWidth}), record("sum");
    rms_norm(x, y, kWidth, {.scale = row}), record("norm");
    layer_norm(x, y, kWidth, {.scale = row, .shift = row}), record("norm");
    rotate(x, y, {.tokens = kRows, .head_size = kWidth, .rotary_size = 40, .cos = table, .sin = table}), record("rope");
  }
  const DriftStatistics drift = measure_drift(normal_values(random, 70001), Values(70001, 0.1F));
  for (const double result : {drift.sqnr_db(), drift.cosine(), drift.mse(), drift.max_abs_error}) mix("drift", result);
  for (const auto function : {scalar::exp, scalar::expm1, scalar::log, scalar::log1p, scalar::log10, scalar::sin,
                              scalar::cos, scalar::tan, scalar::asin, scalar::acos, scalar::atan, scalar::sinh,
                              scalar::cosh, scalar::tanh, scalar::asinh, scalar::acosh, scalar::atanh, scalar::erf}) {
    for (const float x : std::span(wild).first(300)) mix("scalar", function(x)), mix("scalar", scalar::pow(0.7, x));
  }
  return hashes;
}

// The other tests show that the results are right. These hashes show that every machine gets the same ones.
TEST(GoldenBits, AreTheSameEverywhere) {
  const std::map<std::string, uint64_t> golden = {
      {"binary", 17333366442892849683U}, {"drift", 7044613838335536087U},     {"norm", 16862461797772956982U},
      {"rope", 14330844341430140646U},   {"rounding", 17442940868692721074U}, {"scalar", 6101393667784240556U},
      {"softmax", 1960271137276434774U}, {"sum", 14562036705526837425U},      {"unary", 12029715803426565981U}};
  on_every_backend([&] { EXPECT_EQ(hash_kernels(), golden); });
}

}  // namespace
}  // namespace pdiff::kernels
