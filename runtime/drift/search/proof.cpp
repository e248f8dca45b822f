#include "runtime/drift/search/proof.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace pdiff::searching {

Proof prove(const Model& reference, Variant variant, const Samples& samples, const std::vector<int64_t>& searched,
            const DiagnosisOptions& options) {
  Proof proof;
  std::map<std::string, Drift> unseen;
  double worst_db = -INFINITY;
  variant.after_sample = [&](int64_t sample, const Executor&, const std::vector<OutputPair>& outputs) {
    if (std::ranges::contains(searched, sample)) return;
    ++proof.held_out;
    for (const OutputPair& output : outputs) {
      unseen[output.name].merge(output);
      const double excess_db = score_of({output}, options.gate, false).excess_db;
      if (excess_db <= worst_db) continue;
      worst_db = excess_db;
      proof.worst_unseen = sample;
    }
  };
  Measurements measured = run_and_diagnose(reference, {std::move(variant)}, samples, options);
  const RunReport& run = measured.runs.front();
  std::vector<Drift> outputs;
  outputs.reserve(unseen.size());
  for (const auto& entry : unseen) outputs.push_back(entry.second);
  proof.all = score_of(run, options.gate);
  proof.unseen = score_of(outputs, options.gate, false);
  proof.shortfall_db = std::max(proof.all.excess_db, proof.unseen.excess_db);
  proof.passed = passes(run, options.gate) && proof.unseen.excess_db <= 0;
  proof.destroys_output = std::ranges::any_of(run.findings, &Finding::destroys_output);
  proof.warnings = std::move(measured.warnings);
  for (const Finding& finding : run.findings) {
    if (finding.kind == FindingKind::overflow) proof.overflows.push_back(finding);
  }
  return proof;
}

std::vector<int64_t> choose_searched(const Samples& samples) {
  constexpr int64_t kMostSearched = 4;
  int64_t largest = 0;
  std::pair<int64_t, int64_t> most;  // the longest axis, then the elements
  for (int64_t index = 0; index < samples.count && !samples.generated; ++index) {
    std::pair<int64_t, int64_t> size;
    for (const Tensor& input : samples.get(index).inputs) {
      for (const int64_t length : input.shape()) size.first = std::max(size.first, length);
      size.second += input.size();
    }
    if (size <= most) continue;
    most = size;
    largest = index;
  }
  const int64_t count = std::clamp<int64_t>(samples.count / 2, 1, kMostSearched);
  std::vector<int64_t> chosen(count);
  for (int64_t i = 0; i < count; ++i) chosen[i] = (largest + i * samples.count / count) % samples.count;
  return chosen;
}

}  // namespace pdiff::searching
