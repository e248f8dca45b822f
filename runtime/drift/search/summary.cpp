#include "runtime/drift/search/summary.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace pdiff::searching {
namespace {

std::vector<SearchReport::CurvePoint> curve_of(const Trials& trials) {
  std::vector<std::pair<Cost, Score>> tried;
  for (const auto& [plan, score] : trials.scores()) tried.emplace_back(trials.space().cost_of(plan), score);
  std::ranges::stable_sort(tried, {}, [](const auto& trial) { return trial.first.share; });
  // Less is lost in the rounding of the printed figure.
  constexpr double kLeastGainDb = 0.05;
  std::vector<SearchReport::CurvePoint> curve;
  double least_excess = INFINITY;
  for (const auto& [cost, score] : tried) {
    const bool first_to_pass = score.excess_db <= 0 && least_excess > 0;
    if (score.excess_db > least_excess - kLeastGainDb && !first_to_pass) continue;
    least_excess = score.excess_db;
    curve.push_back({cost, score.sqnr_db});
  }
  return curve;
}

}  // namespace

void summarize(const Trials& trials, const Plan& answer, const std::vector<Suspect>& suspects, SearchReport& report) {
  const Space& space = trials.space();
  report.model = space.model().path;
  report.policy = space.policy_of(answer);
  report.keep_fp32 = space.labels_of(select_nodes(space.model().graph, {.globs = report.policy.keep_fp32}));
  report.widened.clear();
  for (Rung rung = 1; rung <= space.top(); ++rung) {
    const NumberFormat& format = space.ladder()[rung - 1];
    const Group group = nodes_at(answer, rung);
    if (!format.is_exact() && !group.empty()) report.widened.push_back({format.name(), space.labels_of(group)});
  }
  report.cost = space.cost_of(answer);
  report.curve = curve_of(trials);
  report.sensitivity.clear();
  for (const Suspect& suspect : suspects) {
    report.sensitivity.push_back({suspect.name.empty() ? space.grouping().describe(suspect.group) : suspect.name,
                                  space.labels_of(suspect.group), -10 * std::log10(suspect.noise),
                                  space.cost_of(suspect.group),
                                  std::ranges::count_if(suspect.group, [&](size_t node) { return answer[node] > 0; })});
  }
  std::ranges::stable_sort(report.sensitivity, {}, &SearchReport::Sensitivity::sqnr_db);
}

}  // namespace pdiff::searching
