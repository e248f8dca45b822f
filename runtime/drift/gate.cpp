#include "runtime/drift/gate.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "runtime/drift/integer_outputs.h"
#include "runtime/drift/piece_queue.h"
#include "runtime/graph/convert.h"
#include "runtime/graph/error.h"
#include "runtime/graph/suggest.h"

namespace pdiff {
namespace {

/// Polygraphy's, for a bound that is left out.
constexpr double kDefaultTolerance = 1e-5;

double value_for(const Gate::PerOutput& values, const std::string& name, double otherwise) {
  const auto found = values.find(name);
  return found != values.end() ? found->second : otherwise;
}

void check_names(std::string_view option, const Gate::PerOutput& values, const Graph& graph) {
  std::vector<std::string> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueInfo& output : graph.outputs) outputs.push_back(output.name);
  for (const auto& entry : values) {
    if (entry.first.empty() || std::ranges::contains(outputs, entry.first)) continue;
    fail("{}: there is no output '{}'{}", option, entry.first, suggest(entry.first, outputs));
  }
}

template <class T>
double distance(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return double(uint64_t(std::max(a, b)) - uint64_t(std::min(a, b)));  // a double cannot tell large ids apart
  } else {
    return std::abs(double(a) - double(b));
  }
}

template <class T>
void count_finite_mismatches(const Tensor& reference, const Tensor& own, const Tolerance& tolerance, Drift& drift) {
  const std::span<const T> expected = reference.values<T>();
  const std::span<const T> actual = own.values<T>();
  int64_t mismatches = 0;
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = distance(expected[i], actual[i]);
    if (!std::isfinite(error)) continue;
    const double allowed = std::max(tolerance.atol, tolerance.rtol * std::abs(double(expected[i])));
    mismatches += error > allowed;
    if (error > 0) worst = std::max(worst, error / allowed);
  }
  drift.mismatches += mismatches;
  drift.worst_excess = worst;
}

void count_mismatches(const Tensor& reference, const Tensor& own, const Tolerance& tolerance, Drift& drift) {
  drift.mismatches = drift.statistics.nonfinite_mismatches;
  if (reference.dtype() == DType::f32 && own.dtype() == DType::f32) {
    count_finite_mismatches<float>(reference, own, tolerance, drift);
  } else if (reference.dtype() == DType::i64 && own.dtype() == DType::i64) {
    count_finite_mismatches<int64_t>(reference, own, tolerance, drift);
  } else {
    count_finite_mismatches<double>(convert(reference, DType::f64), convert(own, DType::f64), tolerance, drift);
  }
}

/// A zero point is no signal: left in, it would flatter the SQNR and the cosine.
kernels::DriftStatistics measure_codes(const Tensor& reference, const Tensor& own, double zero_point) {
  const auto centred = [&](const Tensor& codes) {
    std::vector<double> values = to_doubles(codes);
    for (double& value : values) value -= zero_point;
    return values;
  };
  kernels::DriftStatistics statistics = kernels::measure_drift(centred(reference), centred(own));
  for (kernels::ValueSummary* range : {&statistics.reference, &statistics.candidate}) {
    range->min += float(zero_point);
    range->max += float(zero_point);
  }
  return statistics;
}

}  // namespace

void Drift::merge(const Drift& later) {
  statistics.merge(later.statistics);
  if (later.tolerance) tolerance = later.tolerance;
  mismatches += later.mismatches;
  worst_excess = std::max(worst_excess, later.worst_excess);
}

int64_t Drift::allowed_mismatches() const {
  constexpr double kSlack = 1 + 1e-12;  // 0.29 * 100 is just below 29
  return tolerance ? int64_t(tolerance->max_mismatch * double(statistics.count) * kSlack) : 0;
}

double least_sqnr_db(const std::vector<Drift>& outputs) {
  const bool only_labels = std::ranges::all_of(outputs, &Drift::holds_labels);
  double least = INFINITY;
  for (const Drift& output : outputs) {
    if (only_labels || !output.holds_labels()) least = std::min(least, output.statistics.sqnr_db());
  }
  return least;
}

bool Gate::is_given() const {
  return min_sqnr_db || min_cosine || !atol.empty() || !rtol.empty() || !max_mismatch.empty();
}

void Gate::fit(const Graph& reference, double usual_db) {
  check_names("--atol", atol, reference);
  check_names("--rtol", rtol, reference);
  check_names("--max-mismatch", max_mismatch, reference);
  IntegerOutputs integers = classify_integer_outputs(reference);
  const bool has_tolerance = !atol.empty() || !rtol.empty();
  for (const ValueInfo& output : reference.outputs) {
    const std::string& name = output.name;
    // A tolerance that is meant for all outputs would let a neighbouring id pass.
    const bool of_labels = integers.labels.contains(name);
    if (!of_labels && !has_tolerance) {
      require(!max_mismatch.contains(name), "--max-mismatch: '{}' holds no ids, so it needs --atol or --rtol", name);
      continue;
    }
    const auto bound = [&](const PerOutput& values) {
      return value_for(values, name, of_labels ? 0 : value_for(values, "", kDefaultTolerance));
    };
    tolerances_[name] = {bound(atol), bound(rtol), value_for(max_mismatch, name, value_for(max_mismatch, "", 0)),
                         of_labels};
  }
  require(max_mismatch.empty() || !tolerances_.empty(),
          "--max-mismatch: no output holds ids, so it needs --atol or --rtol");
  zero_points_ = std::move(integers.zero_points);
  usual_db_ = usual_db;
  if (!min_sqnr_db && !min_cosine && !has_tolerance) min_sqnr_db = usual_db;
}

std::optional<double> Gate::layer_sqnr_db() const { return min_sqnr_db || min_cosine ? min_sqnr_db : usual_db_; }

std::optional<Tolerance> Gate::tolerance_of(const std::string& output) const {
  const auto found = tolerances_.find(output);
  return found != tolerances_.end() ? std::optional(found->second) : std::nullopt;
}

Drift Gate::measure(const std::string& output, const Tensor& reference, const Tensor& own) const {
  const double zero_point = value_for(zero_points_, output, 0);
  Drift drift{zero_point != 0 ? measure_codes(reference, own, zero_point) : pdiff::measure(reference, own),
              tolerance_of(output)};
  if (drift.tolerance) count_mismatches(reference, own, *drift.tolerance, drift);
  return drift;
}

Drift Gate::total_loss(const std::string& output, int64_t count) const {
  Drift drift{{.count = count, .nonfinite_mismatches = std::max<int64_t>(count, 1)}, tolerance_of(output)};
  if (drift.tolerance) drift.mismatches = count;
  return drift;
}

bool Gate::admits(const Drift& drift) const {
  const kernels::DriftStatistics& statistics = drift.statistics;
  if (statistics.nonfinite_mismatches > 0 || drift.mismatches > drift.allowed_mismatches()) return false;
  if (drift.holds_labels()) return true;
  const std::optional<double> least_db = drift.tolerance ? min_sqnr_db : layer_sqnr_db();
  return (!least_db || statistics.sqnr_db() >= *least_db) && (!min_cosine || statistics.cosine() >= *min_cosine);
}

}  // namespace pdiff
