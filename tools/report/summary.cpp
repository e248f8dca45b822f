#include "tools/report/summary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "tools/report/series.h"
#include "tools/report/terminal.h"

namespace pdiff {
namespace {

std::string with_op(const std::string& node, const std::string& op, const std::string& scope) {
  const std::string name = layer_name(node, op, scope);
  return name.contains(op) ? name : fmt::format("{} ({})", name, op);
}

std::vector<std::string> overall_bounds(const Gate& gate) {
  std::vector<std::string> bounds;
  if (gate.min_sqnr_db) bounds.push_back(fmt::format("{:g} dB", *gate.min_sqnr_db));
  if (gate.min_cosine) bounds.push_back(fmt::format("cosine {:g}", *gate.min_cosine));
  return bounds;
}

std::string describe(const Tolerance& tolerance) {
  const std::string bound = tolerance.of_labels && tolerance.atol == 0 && tolerance.rtol == 0
                                ? "equal ids"
                                : fmt::format("atol {:g} or rtol {:g}", tolerance.atol, tolerance.rtol);
  return tolerance.max_mismatch == 0 ? bound : fmt::format("{} in all but {:g}%", bound, 100 * tolerance.max_mismatch);
}

std::string state_of(const Drift& output) {
  const kernels::DriftStatistics& statistics = output.statistics;
  if (statistics.nonfinite_mismatches > 0) {
    const auto nonfinite = [](const kernels::ValueSummary& values) { return values.nans + values.infinities; };
    if (nonfinite(statistics.candidate) + nonfinite(statistics.reference) == 0) return "comes out in another shape";
    return fmt::format("has {} values that are NaN or infinite{}", statistics.nonfinite_mismatches,
                       nonfinite(statistics.reference) == 0 ? "" : " on one side only");
  }
  const std::string level = (statistics.error_energy == 0 ? "is " : "is at ") + format_decibels(statistics.sqnr_db());
  if (output.mismatches == 0) return output.holds_labels() && statistics.error_energy > 0 ? "is near enough" : level;
  const std::string count = fmt::format("{} values ({:.3g}%)", mismatches_of(output),
                                        100 * double(output.mismatches) / double(statistics.count));
  if (output.holds_labels()) return "differs in " + count;
  return fmt::format(
      "{}, and {} miss the tolerance{}", level, count,
      std::isfinite(output.worst_excess) ? fmt::format(", by up to {:.3g} times", output.worst_excess) : "");
}

}  // namespace

std::string mismatches_of(const Drift& drift) {
  return drift.tolerance ? fmt::format("{} of {}", drift.mismatches, drift.statistics.count) : "";
}

std::string max_error_of(const Drift& drift) {
  return drift.statistics.nonfinite_mismatches > 0 ? "inf" : fmt::format("{:.3g}", drift.statistics.max_abs_error);
}

std::string figure_of(const Drift& drift) {
  if (drift.holds_labels()) return mismatches_of(drift) + " differ";
  const std::string level = format_decibels(drift.statistics.sqnr_db());
  return drift.mismatches == 0 ? level : fmt::format("{} miss, {}", mismatches_of(drift), level);
}

Cell judged_figure(const Drift& drift, const Gate& gate) {
  return {figure_of(drift), gate.admits(drift) ? Tone::good : Tone::bad};
}

std::pair<bool, double> rank_of(const Drift& output, const Gate& gate) {
  return {gate.admits(output), output.statistics.sqnr_db()};
}

std::string title_of(const RunReport& run) {
  if (run.precision == "device") return "the device (" + run.model + ")";
  return run.model + (run.precision == "as written" ? " " : " in ") + run.precision;
}

std::vector<const TensorDrift*> worst_outputs(const RunReport& run, const Gate& gate) {
  std::vector<const TensorDrift*> outputs;
  outputs.reserve(run.outputs.size());
  for (const TensorDrift& output : run.outputs) outputs.push_back(&output);
  std::ranges::stable_sort(outputs, [&](auto* a, auto* b) { return rank_of(*a, gate) < rank_of(*b, gate); });
  return outputs;
}

std::string casualties_of(const TensorDrift& tensor) {
  const kernels::DriftStatistics& statistics = tensor.statistics;
  std::string text;
  const auto add = [&](int64_t count, std::string_view what) {
    if (count > 0) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, what);
  };
  add(statistics.candidate.nans - statistics.reference.nans, "NaN");
  add(statistics.candidate.infinities - statistics.reference.infinities, "infinite");
  add(tensor.losses.clipped, "clipped");
  add(tensor.losses.flushed, "flushed");
  return text;
}

std::string assumptions_of(const Comparison& comparison) {
  std::string assumed;
  for (const std::string& assumption : comparison.assumptions) assumed += assumption + "; ";
  return fmt::format("{}times are this CPU's ({}), not a device's.", assumed, describe_machine());
}

std::string bounds_of(const Gate& gate) {
  std::vector<std::string> bounds = overall_bounds(gate);
  for (const bool of_labels : {false, true}) {
    std::set<std::string> kinds;
    for (const auto& [name, tolerance] : gate.tolerances()) {
      if (tolerance.of_labels == of_labels) kinds.insert(describe(tolerance));
    }
    if (!kinds.empty()) bounds.push_back(kinds.size() == 1 ? *kinds.begin() : "each output's tolerance");
  }
  bounds.erase(std::unique(bounds.begin(), bounds.end()), bounds.end());
  return fmt::format("{}", fmt::join(bounds, " and "));
}

std::string bounds_of(const Gate& gate, const Drift& output) {
  std::vector<std::string> bounds = output.holds_labels() ? std::vector<std::string>() : overall_bounds(gate);
  if (output.tolerance) bounds.push_back(describe(*output.tolerance));
  if (bounds.empty()) return fmt::format("{:g} dB", gate.layer_sqnr_db().value_or(0));
  return fmt::format("{}", fmt::join(bounds, " and "));
}

std::string verdict_of(const Comparison& comparison) {
  const Gate& gate = comparison.gate;
  const RunReport& run = comparison.runs.back();
  const TensorDrift& output = *worst_outputs(run, gate).front();
  const bool only_a_part = outputs_pass(run, gate) && !passes(run, gate);
  return fmt::format("{}{}: '{}' {}; the gate is {}{}", title_of(run), detailed_point(comparison.series), output.name,
                     state_of(output), bounds_of(gate, output),
                     only_a_part ? ", but a part of an output is destroyed" : "");
}

std::string layer_name(const std::string& node, const std::string& op, const std::string& scope) {
  if (scope.empty() || node.contains(scope)) return node;
  return fmt::format("{}/{} ({})", scope, op, node);
}

std::string place_of(const Finding& finding, bool name_sample) {
  std::string text = "at " + with_op(finding.node, finding.op, finding.scope);
  if (!finding.also_at.empty()) text += fmt::format(" and {} more", finding.also_at.size());
  if (name_sample) text += fmt::format(", in sample '{}'", finding.sample_name);
  return text;
}

std::string drift_start_of(const RunReport& run, const Gate& gate) {
  if (!run.findings.empty()) {
    const Finding& first = run.findings.front();
    return fmt::format("at {}, the first finding", with_op(first.node, first.op, first.scope));
  }
  if (!run.drift_start) return passes(run, gate) ? "nowhere: the outputs are within the gate" : "in the outputs";
  const TensorDrift& start = run.tensors[*run.drift_start];
  return fmt::format("at {}, from where it stays {}: {}", with_op(start.node, start.op, start.scope),
                     gate.min_sqnr_db || gate.min_cosine ? "beyond the gate" : "below " + bounds_of(gate, start),
                     format_decibels(start.statistics.sqnr_db()));
}

}  // namespace pdiff
