#include "runtime/precision/scaling.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "kernels/parallel.h"
#include "kernels/scalar_math.h"

namespace pdiff {
namespace {

Interval with_zero(const kernels::ValueSummary& values) {
  return {std::min(values.min, 0.0F), std::max(values.max, 0.0F)};
}

float magnitude_of(Interval interval) { return std::max(-interval.low, interval.high); }

Interval clipped(Interval whole, double threshold) {
  const auto limit = static_cast<float>(threshold);
  return {std::max(whole.low, -limit), std::min(whole.high, limit)};
}

constexpr size_t kStrip = 64;  // columns: whole cache lines, and a fixed count that compilers vectorize

/// The intervals of adjacent columns of a matrix, infinities included.
void measure_strip(std::span<const float> matrix, size_t stride, size_t first, Interval* intervals) {
  std::array<float, kStrip> lows{};
  std::array<float, kStrip> highs{};
  for (size_t at = first; at < matrix.size(); at += stride) {
    for (size_t c = 0; c < kStrip; ++c) {
      const float x = matrix[at + c];
      lows[c] = x < lows[c] ? x : lows[c];
      highs[c] = x > highs[c] ? x : highs[c];
    }
  }
  for (size_t c = 0; c < kStrip; ++c) intervals[c] = {lows[c], highs[c]};
}

/// Magnitudes that are taken as spread evenly from `low` to `high`.
struct Magnitudes {
  double low = 0;
  double high = 0;
  double count = 0;
};

/// Ascending.
std::vector<Magnitudes> magnitudes_of(const Histogram& histogram, double largest) {
  std::vector<Magnitudes> all;
  for (const Histogram::Bin& bin : histogram.bins()) {
    const double low = std::min(std::abs(bin.low()), std::abs(bin.high()));
    const double high = std::max(std::abs(bin.low()), std::abs(bin.high()));
    all.push_back({std::min(low, largest), std::min(high, largest), static_cast<double>(bin.count)});
  }
  std::ranges::stable_sort(all, {}, &Magnitudes::low);
  std::vector<Magnitudes> folded;
  for (const Magnitudes& bin : all) {
    if (folded.empty() || folded.back().low != bin.low) folded.push_back({bin.low, bin.high, 0});
    folded.back().count += bin.count;
  }
  return folded;
}

double percentile_threshold(const std::vector<Magnitudes>& bins, double percentile) {
  double wanted = 0;
  for (const Magnitudes& bin : bins) wanted += bin.count;
  wanted *= percentile / 100;
  for (const Magnitudes& bin : bins) {
    if (wanted <= bin.count) return bin.low + (bin.high - bin.low) * wanted / bin.count;
    wanted -= bin.count;
  }
  return bins.back().high;
}

/// Lowers the threshold until clipping alone costs more than the best so far.
double mse_threshold(const std::vector<Magnitudes>& bins, Interval whole, const NumberFormat& format,
                     const Scheme& scheme) {
  constexpr double kShrink = 0.98;
  constexpr int kMostTries = 400;
  const auto floating = format_of(format.element);
  double threshold = magnitude_of(whole);
  double best = threshold;
  double least_error = INFINITY;
  for (int tried = 0; tried < kMostTries; ++tried, threshold *= kShrink) {
    const double scale = choose_scaling(clipped(whole, threshold), format, scheme).scale;
    double clipping = 0;
    double rounding = 0;
    for (const Magnitudes& bin : bins) {
      const double x = (bin.low + bin.high) / 2;
      if (x > threshold) {
        clipping += bin.count * (x - threshold) * (x - threshold);
      } else {
        const double step = floating ? scale * floating->step_at(static_cast<float>(x / scale)) : scale;
        rounding += bin.count * (x < step / 2 ? x * x : step * step / 12);
      }
    }
    if (clipping >= least_error) break;
    if (clipping + rounding < least_error) best = threshold;
    least_error = std::min(least_error, clipping + rounding);
  }
  return best;
}

std::vector<double> even_bins(const std::vector<Magnitudes>& bins, size_t count) {
  std::vector<double> even(count);
  const double width = bins.back().high / static_cast<double>(count);
  for (const Magnitudes& bin : bins) {
    const double low = bin.low / width;
    const double high = bin.high / width;
    const size_t first = std::min(static_cast<size_t>(low), count - 1);
    const size_t last = std::min(static_cast<size_t>(high), count - 1);
    for (size_t i = first; i <= last; ++i) {
      const double overlap = std::min(high, double(i + 1)) - std::max(low, double(i));
      even[i] += first == last ? bin.count : bin.count * std::max(overlap, 0.0) / (high - low);
    }
  }
  return even;
}

/// The threshold at which the magnitudes, merged into `levels` levels, diverge least from the clipped originals.
double kl_threshold(const std::vector<Magnitudes>& bins, size_t levels) {
  constexpr size_t kBins = 2048;
  constexpr size_t kStride = 8;
  constexpr size_t kFewestBins = 128;
  using kernels::scalar::log;
  std::vector<double> p = even_bins(bins, kBins);
  p[0] = p[1];  // a spike of zeros, as after a Relu, survives any scale
  const auto p_log_p = [](double count) { return count > 0 ? count * log(count) : 0; };
  std::vector<double> mass(kBins + 1);  // these three are sums over the bins before an index
  std::vector<double> used(kBins + 1);
  std::vector<double> entropy(kBins + 1);
  for (size_t i = 0; i < kBins; ++i) {
    mass[i + 1] = mass[i] + p[i];
    used[i + 1] = used[i] + (p[i] > 0 ? 1 : 0);
    entropy[i + 1] = entropy[i] + p_log_p(p[i]);
  }
  size_t best = kBins;
  double least = INFINITY;
  for (size_t end = kBins; end >= std::max(levels, kFewestBins); end -= kStride) {
    // Clipping most of the values away can look like a perfect fit.
    if (mass[end] < mass[kBins] / 2) break;
    if (p[end - 1] == 0) continue;
    const double outliers = mass[kBins] - mass[end];
    double divergence = entropy[end - 1] + p_log_p(p[end - 1] + outliers) + mass[kBins] * log(mass[end] / mass[kBins]);
    for (size_t level = 0; level < levels; ++level) {
      const size_t from = level * end / levels;
      const size_t to = (level + 1) * end / levels;
      const double held = mass[to] - mass[from];
      if (held > 0) divergence -= (held + (to == end ? outliers : 0)) * log(held / (used[to] - used[from]));
    }
    if (divergence < least) best = end;
    least = std::min(least, divergence);
  }
  return bins.back().high * static_cast<double>(best) / kBins;
}

}  // namespace

kernels::ValueSummary summarize(std::span<const float> values) {
  return kernels::measure_drift(values, values).reference;
}

std::vector<Interval> channel_intervals(const Tensor& values, std::optional<int64_t> axis) {
  const std::span<const float> all = values.values<float>();
  if (!axis) return {with_zero(summarize(all))};
  const auto channels = static_cast<size_t>(values.shape()[*axis]);
  const auto inner = static_cast<size_t>(element_count(std::span(values.shape()).subspan(*axis + 1)));
  std::vector<Interval> intervals(channels);
  const size_t stride = channels * inner;
  const auto of_channel = [&](size_t channel) {
    kernels::ValueSummary summary;
    for (size_t at = channel * inner; at < all.size(); at += stride) summary.merge(summarize(all.subspan(at, inner)));
    return with_zero(summary);
  };
  const size_t strips = inner == 1 ? channels / kStrip : 0;
  kernels::parallel_for(static_cast<int64_t>(strips), 1, [&](int64_t begin, int64_t end) {
    for (int64_t strip = begin; strip < end; ++strip)
      measure_strip(all, stride, strip * kStrip, &intervals[strip * kStrip]);
  });
  for (size_t c = 0; c < channels; ++c) {
    if (c >= strips * kStrip || std::isinf(magnitude_of(intervals[c]))) intervals[c] = of_channel(c);
  }
  return intervals;
}

double steps_of(const NumberFormat& format, const Scheme& scheme) {
  if (const auto floating = format_of(format.element)) return floating->max();
  const double steps = (1 << format.bits()) - 1;
  return !format.symmetric ? steps : scheme.full_symmetric_range ? steps / 2 : std::floor(steps / 2);
}

int32_t middle_code(const NumberFormat& format) {
  const auto codes = range_of(format.element);
  return codes ? (codes->min + codes->max + 1) / 2 : 0;
}

Scaling choose_scaling(Interval interval, const NumberFormat& format, const Scheme& scheme) {
  const float width = format.symmetric ? magnitude_of(interval) : interval.high - interval.low;
  const double scale = (std::isinf(width) ? double{interval.high} - interval.low : width) / steps_of(format, scheme);
  if (scale < FLT_MIN) return {1, middle_code(format)};
  Scaling scaling{static_cast<float>(scale), middle_code(format)};
  double farthest = steps_of(format, scheme);
  if (const auto codes = range_of(format.element)) {
    if (!format.symmetric) scaling.zero_point = static_cast<int32_t>(std::nearbyint(codes->min - interval.low / scale));
    farthest = std::max(scaling.zero_point - codes->min, codes->max - scaling.zero_point);
  }
  scaling.scale = std::min(scaling.scale, std::nextafter(static_cast<float>(FLT_MAX / farthest), 0.0F));
  return scaling;
}

Interval choose_interval(const TensorRange& range, const NumberFormat& format, const Policy& policy) {
  const Interval whole = with_zero(range.values);
  const CalibrationMethod method = policy.calibration.method;
  if (method == CalibrationMethod::minmax || range.histogram.empty() || magnitude_of(whole) == 0) return whole;
  const std::vector<Magnitudes> bins = magnitudes_of(range.histogram, magnitude_of(whole));
  const bool one_sided = !format.symmetric && (whole.low == 0 || whole.high == 0);
  const double threshold =
      method == CalibrationMethod::percentile ? percentile_threshold(bins, policy.calibration.percentile)
      : method == CalibrationMethod::mse      ? mse_threshold(bins, whole, format, policy.scheme)
                                              : kl_threshold(bins, size_t{1} << (format.bits() - (one_sided ? 0 : 1)));
  // A tensor that is nearly all zeros has a percentile of zero, which is no range.
  return threshold < FLT_MIN * (1 << format.bits()) ? whole : clipped(whole, threshold);
}

}  // namespace pdiff
