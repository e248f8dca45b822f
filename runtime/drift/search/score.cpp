#include "runtime/drift/search/score.h"

#include <algorithm>
#include <cmath>

namespace pdiff::searching {
namespace {

constexpr double kFarDb = 300;
constexpr double kRuinedDb = 20;

double excess_db(const kernels::DriftStatistics& output, const Gate& gate) {
  if (output.nonfinite_mismatches > 0) return kFarDb;
  if (output.error_energy == 0) return -kFarDb;
  double excess = -kFarDb;
  if (gate.min_sqnr_db) excess = *gate.min_sqnr_db - output.sqnr_db();
  if (gate.min_cosine && output.cosine() < 1) {
    excess = std::max(excess, 10 * std::log10((1 - output.cosine()) / std::max(1 - *gate.min_cosine, 0.0)));
  }
  return std::clamp(excess, -kFarDb, kFarDb);
}

}  // namespace

double Score::load() const { return std::pow(10, excess_db / 10); }

Score score_of(const std::vector<kernels::DriftStatistics>& outputs, const Gate& gate, bool ruined) {
  Score score{INFINITY, 1, ruined ? kRuinedDb : -kFarDb};
  for (const kernels::DriftStatistics& output : outputs) {
    score.sqnr_db = std::min(score.sqnr_db, output.sqnr_db());
    score.cosine = std::min(score.cosine, output.cosine());
    score.excess_db = std::max(score.excess_db, excess_db(output, gate));
  }
  return score;
}

Score score_of(const RunReport& run, const Gate& gate) {
  std::vector<kernels::DriftStatistics> outputs;
  outputs.reserve(run.outputs.size());
  for (const TensorDrift& output : run.outputs) outputs.push_back(output.statistics);
  return score_of(outputs, gate, std::ranges::any_of(run.findings, &Finding::destroys_output));
}

}  // namespace pdiff::searching
