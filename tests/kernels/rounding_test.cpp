#include "kernels/rounding.h"

#include <algorithm>
#include <numeric>

#include "backends.h"
#include "kernels/tile.h"

namespace pdiff::kernels {
namespace {

constexpr FloatFormat kFormats[] = {kBf16, kFp16, kFp8E4M3, kFp8E4M3Fnuz, kFp8E5M2, kFp8E5M2Fnuz, kFp4E2M1};

/// A format as the list of its magnitudes, rounded to by comparing with neighbours. The special cases are those of
/// ONNX's Cast, opset 24.
class Ladder {
 public:
  explicit Ladder(const FloatFormat& format) : format_(format), half_(1 << (format.bits() - 1)) {
    for (int code = 0; code < half_ && std::isfinite(value(code)); ++code) rungs_.push_back(value(code));
    rungs_.push_back(2 * rungs_.back() - rungs_[rungs_.size() - 2]);  // the first magnitude out of range
  }

  float value(int code) const {
    const int steps = 1 << format_.mantissa_bits, exponent = code % half_ / steps, mantissa = code % steps;
    if (format_.specials == Specials::nan_at_negative_zero && code == half_) return kNan;
    if (format_.specials == Specials::nan_at_top && code % half_ == half_ - 1) return kNan;
    const float sign = code < half_ ? 1 : -1;
    if (format_.specials == Specials::ieee && exponent == half_ / steps - 1) return mantissa == 0 ? sign * kInf : kNan;
    const double fraction = static_cast<double>(mantissa) / steps;
    return sign * static_cast<float>(std::ldexp(exponent == 0 ? 2 * fraction : 1 + fraction, exponent - format_.bias));
  }

  float max() const { return static_cast<float>(rungs_[rungs_.size() - 2]); }

  float round(float x, bool saturate, LossCounts& losses) {
    if (std::isnan(x)) return format_.specials == Specials::none ? max() : kNan;
    const double size = std::abs(x);
    if (size < rungs_[below_] || size >= rungs_[below_ + 1]) {
      below_ = std::upper_bound(rungs_.begin(), rungs_.end() - 1, size) - rungs_.begin() - 1;
    }
    const double tie = (rungs_[below_] + rungs_[below_ + 1]) / 2;
    const size_t nearest = below_ + (size > tie || (size == tie && below_ % 2 == 1) ? 1 : 0);
    if (nearest + 1 == rungs_.size()) {
      losses.clipped += std::isfinite(x) ? 1 : 0;
      if (saturate || format_.specials == Specials::none) return std::copysign(max(), x);
      return format_.specials == Specials::ieee ? std::copysign(kInf, x) : kNan;
    }
    losses.flushed += nearest == 0 && x != 0 ? 1 : 0;
    if (nearest == 0 && format_.specials == Specials::nan_at_negative_zero) return 0;
    return std::copysign(static_cast<float>(rungs_[nearest]), x);
  }

  /// Every value, every tie, and the floats on both sides of each.
  Values hard_cases() const {
    Values cases = special_values();
    for (size_t i = 0; i + 1 < rungs_.size(); ++i) {
      for (const double point : {rungs_[i], (rungs_[i] + rungs_[i + 1]) / 2}) {
        const auto x = static_cast<float>(point);
        for (const float y : {std::nextafter(x, 0.0F), x, std::nextafter(x, kInf)}) cases.insert(cases.end(), {y, -y});
      }
    }
    return cases;
  }

 private:
  FloatFormat format_;
  int half_;
  std::vector<double> rungs_;
  size_t below_ = 0;  // the last search, which a sweep mostly repeats
};

struct Rounded {
  Values values;
  LossCounts losses;
};

Rounded expected_rounding(Ladder& ladder, const Values& x, bool saturate) {
  Rounded result{x};
  for (float& value : result.values) value = ladder.round(value, saturate, result.losses);
  return result;
}

Rounded rounded(const Values& x, const Rounding& rounding) {
  Rounded result{x};
  round_values(result.values, result.values, rounding, &result.losses);
  Values uncounted(x.size());
  round_values(x, uncounted, rounding);
  EXPECT_TRUE(same_bits(uncounted, result.values));
  return result;
}

void expect_same(const Rounded& actual, const Rounded& expected) {
  EXPECT_TRUE(same_bits(actual.values, expected.values));
  EXPECT_EQ(actual.losses.clipped, expected.losses.clipped);
  EXPECT_EQ(actual.losses.flushed, expected.losses.flushed);
}

template <class Code>
Values through_codes(const Values& x, const FloatFormat& format, bool saturate) {
  std::vector<Code> codes(x.size());
  Values y(x.size());
  encode(x, codes, format, saturate);
  decode(codes, y, format);
  return y;
}

TEST(Formats, HaveTheirPublishedLimits) {
  const float maxima[] = {0x1.fep127F, 65504, 448, 240, 57344, 57344, 6};
  const float minima[] = {0x1p-133F, 0x1p-24F, 0x1p-9F, 0x1p-10F, 0x1p-16F, 0x1p-17F, 0.5F};
  for (size_t i = 0; i < std::size(kFormats); ++i) {
    EXPECT_EQ(kFormats[i].max(), maxima[i]);
    EXPECT_EQ(Ladder(kFormats[i]).max(), maxima[i]);
    EXPECT_EQ(kFormats[i].min_subnormal(), minima[i]);
  }
  EXPECT_EQ(kFp16.min_normal(), 0x1p-14F);
  EXPECT_EQ(kBf16.step_at(-4095), 16);
}

TEST(Rounding, MatchesTheLadderAtEveryValueAndTie) {
  for (const FloatFormat& format : kFormats) {
    SCOPED_TRACE(std::string(format.name));
    Ladder ladder(format);
    Random random(1);
    Values x = ladder.hard_cases();
    for (const float value : wild_values(random, 5001)) x.push_back(value);
    for (const bool saturate : {false, true}) {
      const Rounded expected = expected_rounding(ladder, x, saturate);
      on_every_backend([&] { expect_same(rounded(x, Rounding::to(format, saturate)), expected); });
      on_every_isa([&] {
        const auto stored = format.bits() > 8 ? through_codes<uint16_t> : through_codes<uint8_t>;
        EXPECT_TRUE(same_bits(stored(x, format, saturate), expected.values));
      });
    }
  }
}

TEST(Rounding, DecodesAndEncodesEveryCode) {
  for (const FloatFormat& format : kFormats) {
    SCOPED_TRACE(std::string(format.name));
    const Ladder ladder(format);
    std::vector<uint16_t> codes(1 << format.bits()), encoded(codes.size());
    std::iota(codes.begin(), codes.end(), 0);
    Values expected, decoded(codes.size());
    for (const uint16_t code : codes) expected.push_back(ladder.value(code));
    on_every_isa([&] {
      decode(codes, decoded, format);
      EXPECT_TRUE(same_bits(decoded, expected));
      encode(expected, encoded, format);
      for (const uint16_t code : codes) {
        ASSERT_TRUE(std::isnan(expected[code]) ? std::isnan(expected[encoded[code]]) : encoded[code] == code) << code;
      }
    });
  }
}

TEST(Rounding, DISABLED_MatchesTheLadderOnEveryFloat) {
  for (const FloatFormat& format : kFormats) {
    SCOPED_TRACE(std::string(format.name));
    Ladder ladder(format);
    const bool saturate = format.bits() == 8 && format.specials != Specials::ieee;
    // No value or tie lies strictly inside an aligned block, so all but its first float round as its last one does.
    constexpr int kBlock = 1 << 12;
    Values x(kBlock), y(kBlock);
    uint32_t bits = 0;
    do {
      float* next = x.data();
      for (uint32_t i = 0; i < kBlock; ++i) next[i] = std::bit_cast<float>(bits + i);
      bits += kBlock;
      LossCounts losses, first, last;
      round_values(x, y, Rounding::to(format, saturate), &losses);
      const float expected = ladder.round(x.back(), saturate, last);
      const bool rest_match =
          std::isnan(expected)
              ? std::all_of(y.begin() + 1, y.end(), [](float value) { return std::isnan(value); })
              : canonical_bits(y[1]) == canonical_bits(expected) &&
                    std::equal(reinterpret_cast<const char*>(&y[1]), reinterpret_cast<const char*>(&y.back()),
                               reinterpret_cast<const char*>(&y[2]));
      ASSERT_TRUE(rest_match) << bits;
      ASSERT_EQ(canonical_bits(y[0]), canonical_bits(ladder.round(x[0], saturate, first))) << bits;
      ASSERT_EQ(losses.clipped, first.clipped + (kBlock - 1) * last.clipped) << bits;
      ASSERT_EQ(losses.flushed, first.flushed + (kBlock - 1) * last.flushed) << bits;
    } while (bits != 0);
  }
}

TEST(Rounding, GivesTheAnswersOfPublicReports) {
  on_every_isa([] {
    expect_same(rounded({3.14F, std::bit_cast<float>(0x7f800001)}, Rounding::to(kBf16)), {{3.140625F, kNan}, {}});
    expect_same(rounded({1e-12F, 123456.7F, 300 * 300}, Rounding::to(kFp16)), {{0, kInf, kInf}, {2, 1}});
    expect_same(rounded({448, 464, 465, -1000}, Rounding::to(kFp8E4M3, true)), {{448, 448, 448, -448}, {2, 0}});
    expect_same(rounded({448, 464, 465, -1000}, Rounding::to(kFp8E4M3)), {{448, 448, kNan, kNan}, {2, 0}});
    EXPECT_EQ(round_value(std::numeric_limits<float>::lowest(), Rounding::to(kBf16)), -kInf);

    Values positions(4096);
    std::iota(positions.begin(), positions.end(), 0.0F);
    positions = rounded(positions, Rounding::to(kBf16)).values;
    EXPECT_EQ(std::unique(positions.begin(), positions.end()) - positions.begin(), 769);
  });
}

TEST(Rounding, ToIntegersSaturatesAndTiesToEven) {
  on_every_isa([] {
    expect_same(rounded({0.5F, 1.5F, 2.5F, -0.25F, -0.0F, 127.5F, -128.5F, -129, kInf, kNan}, Rounding::to(kS8)),
                {{0, 2, 2, 0, 0, 127, -128, -128, 127, -128}, {2, 2}});
    expect_same(rounded({8388607.5F, 8388609}, Rounding::to(IntegerRange{1, 1 << 24})), {{8388608, 8388609}, {}});
  });
}

TEST(Rounding, OfATileLeavesTheGapsBetweenRows) {
  on_every_isa([] {
    Values tile{1e9F, 1e-9F, 1e9F, 3.14F, 0, 1e-9F};
    LossCounts losses{10, 20};
    round_tile(Rounding::to(kFp16), {tile.data(), 3}, {tile.data(), 3}, {2, 2}, &losses);
    expect_same({tile, losses}, {{kInf, 0, 1e9F, 3.140625F, 0, 1e-9F}, {11, 21}});
  });
}

Rounded expected_round_trip(const Values& x, const Quantization& quantization) {
  const Rounding& rounding = quantization.rounding;
  Ladder ladder(kFp8E4M3);
  Rounded result{x};
  for (size_t i = 0; i < x.size(); ++i) {
    const size_t channel = i / quantization.channel_stride % quantization.scales.size();
    const float scale = quantization.scales[channel], quotient = x[i] / scale;
    LossCounts losses;
    float level = ladder.round(quotient, true, losses);
    bool beyond = losses.clipped > 0 || std::isinf(quotient), vanished = level == 0;
    if (rounding.kind == Rounding::Kind::integer) {
      const double zero_point = quantization.zero_points[channel], code = std::nearbyint(quotient) + zero_point;
      const double stored = std::fmin(std::fmax(code, rounding.range.min), rounding.range.max);
      level = static_cast<float>(stored - zero_point) + 0.0F;
      beyond = stored != code;
      vanished = code == zero_point;
    }
    result.values[i] = level * scale;
    result.losses += {beyond && std::isfinite(x[i]) ? 1 : 0, vanished && x[i] != 0 ? 1 : 0};
  }
  return result;
}

TEST(Quantization, FollowsOnnxPerTensorAndPerChannel) {
  Random random(2);
  const Values x = wild_values(random, 40003);
  for (const Rounding& rounding :
       {Rounding::to(kU16), Rounding::to(kS16), Rounding::to(kU8), Rounding::to(kS8), Rounding::to(kFp8E4M3, true)}) {
    for (const Extent channels : {Extent{1, 1}, Extent{37, 1}, Extent{5, 3}, Extent{3, 1001}}) {
      Values scales;
      std::vector<int32_t> zero_points;
      for (int64_t channel = 0; channel < channels.rows; ++channel) {
        scales.push_back(static_cast<float>(0.001 + random.uniform() / 20));
        zero_points.push_back(rounding.range.min + static_cast<int32_t>(random.below(rounding.range.max + 1)));
      }
      const Quantization quantization{rounding, scales, zero_points, channels.cols};
      const Rounded expected = expected_round_trip(x, quantization);
      on_every_backend([&] {
        Rounded actual{x};
        quantize_dequantize(actual.values, actual.values, quantization, &actual.losses);
        expect_same(actual, expected);
        quantize_dequantize(x, actual.values, quantization);
        EXPECT_TRUE(same_bits(actual.values, expected.values));
      });
    }
  }
}

TEST(Rounding, RefusesSpansThatDoNotFit) {
  Values x(4), y(3);
  std::vector<uint8_t> bytes(4);
  EXPECT_THROW(round_values(x, y, Rounding::to(kBf16)), std::invalid_argument);
  EXPECT_THROW(encode(x, bytes, kFp16), std::invalid_argument);
  EXPECT_THROW(quantize_dequantize(x, x, {Rounding::to(kU8)}), std::invalid_argument);
}

}  // namespace
}  // namespace pdiff::kernels
