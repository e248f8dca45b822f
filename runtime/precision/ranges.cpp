#include "runtime/precision/ranges.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "runtime/graph/error.h"
#include "runtime/graph/suggest.h"

namespace pdiff {
namespace {

constexpr int kKeyShift = 16;
constexpr uint32_t kSignKey = 0x8000;
constexpr uint32_t kInfinityKey = 0x7f80;

const std::vector<std::string> kMethodNames{"minmax", "percentile", "mse", "kl"};

double edge(uint32_t key) { return std::clamp(std::bit_cast<float>(key << kKeyShift), -FLT_MAX, FLT_MAX); }

}  // namespace

double Histogram::Bin::low() const { return edge(key + (key >= kSignKey ? 1 : 0)); }
double Histogram::Bin::high() const { return edge(key + (key >= kSignKey ? 0 : 1)); }

void Histogram::add(std::span<const float> values) {
  std::array<uint64_t*, (1 << kKeyShift >> kBinadeBits)> counts{};
  for (const float value : values) {
    const uint32_t key = std::bit_cast<uint32_t>(value) >> kKeyShift;
    uint64_t*& binade = counts[key >> kBinadeBits];
    if (binade == nullptr) [[unlikely]] {
      if (!std::isfinite(value)) continue;
      binade = binades_[key >> kBinadeBits].data();
    }
    ++binade[key % (1 << kBinadeBits)];
  }
}

void Histogram::add(Bin bin) {
  require(bin.key % kSignKey < kInfinityKey, "bin {} holds no finite values", bin.key);
  binades_[bin.key >> kBinadeBits][bin.key % (1 << kBinadeBits)] += bin.count;
}

void Histogram::merge(const Histogram& other) {
  for (const auto& [binade, counts] : other.binades_) {
    auto& own = binades_[binade];
    for (size_t i = 0; i < counts.size(); ++i) own[i] += counts[i];
  }
}

std::vector<Histogram::Bin> Histogram::bins() const {
  std::vector<Bin> bins;
  for (const auto& [binade, counts] : binades_) {
    for (size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] != 0) bins.push_back({static_cast<uint16_t>((binade << kBinadeBits) + i), counts[i]});
    }
  }
  const auto negative = std::ranges::find_if(bins, [](const Bin& bin) { return bin.key >= kSignKey; });
  std::reverse(negative, bins.end());
  std::rotate(bins.begin(), negative, bins.end());
  return bins;
}

void TensorRange::merge(const TensorRange& other) {
  values.merge(other.values);
  histogram.merge(other.histogram);
  channel_maxima.resize(std::max(channel_maxima.size(), other.channel_maxima.size()));
  for (size_t i = 0; i < other.channel_maxima.size(); ++i) {
    channel_maxima[i] = std::max(channel_maxima[i], other.channel_maxima[i]);
  }
}

void Ranges::merge(const Ranges& other) {
  if (other.samples == 0) return;
  has_histograms = other.has_histograms && (has_histograms || samples == 0);
  generated = generated || other.generated;
  samples += other.samples;
  for (const auto& [name, range] : other.tensors) tensors[name].merge(range);
}

Calibration percentile_calibration(double percentile) {
  require(percentile > 50 && percentile <= 100, "a percentile lies above 50 and at most at 100, as 99.99 does, not {}",
          percentile);
  return {CalibrationMethod::percentile, percentile};
}

CalibrationMethod calibration_method_named(const std::string& name) {
  const auto found = std::ranges::find(kMethodNames, lower_case(name));
  if (found == kMethodNames.end()) fail("unknown calibration method '{}'{}", name, suggest(name, kMethodNames));
  return static_cast<CalibrationMethod>(found - kMethodNames.begin());
}

std::string name_of(CalibrationMethod method) { return kMethodNames[static_cast<size_t>(method)]; }

}  // namespace pdiff
