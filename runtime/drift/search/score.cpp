#include "runtime/drift/search/score.h"

#include <algorithm>
#include <cmath>

namespace pdiff::searching {
namespace {

constexpr double kFarDb = 300;
constexpr double kRuinedDb = 20;

double mismatch_excess_db(const Drift& output) {
  if (!output.tolerance) return -kFarDb;
  const int64_t allowed = output.allowed_mismatches();
  // The worst error shows progress that a count hides.
  const bool is_graded = allowed == 0 && !output.holds_labels() && std::isfinite(output.worst_excess);
  if (is_graded) return 20 * std::log10(output.worst_excess);
  return 10 * std::log10(double(output.mismatches) / (double(allowed) + 0.5));
}

double excess_db(const Drift& drift, const Gate& gate) {
  const kernels::DriftStatistics& output = drift.statistics;
  if (output.nonfinite_mismatches > 0) return kFarDb;
  double excess = std::clamp(mismatch_excess_db(drift), -kFarDb, kFarDb);
  if (output.error_energy == 0 || drift.holds_labels()) return excess;
  if (gate.min_sqnr_db) excess = std::max(excess, *gate.min_sqnr_db - output.sqnr_db());
  if (gate.min_cosine && output.cosine() < 1) {
    excess = std::max(excess, 10 * std::log10((1 - output.cosine()) / std::max(1 - *gate.min_cosine, 0.0)));
  }
  return std::clamp(excess, -kFarDb, kFarDb);
}

}  // namespace

double Score::load() const { return std::pow(10, excess_db / 10); }

Score score_of(const std::vector<Drift>& outputs, const Gate& gate, bool ruined) {
  Score score{least_sqnr_db(outputs), 1, ruined ? kRuinedDb : -kFarDb};
  for (const Drift& output : outputs) {
    score.cosine = std::min(score.cosine, output.statistics.cosine());
    score.excess_db = std::max(score.excess_db, excess_db(output, gate));
  }
  return score;
}

Score score_of(const RunReport& run, const Gate& gate) {
  return score_of({run.outputs.begin(), run.outputs.end()}, gate,
                  std::ranges::any_of(run.findings, &Finding::destroys_output));
}

}  // namespace pdiff::searching
