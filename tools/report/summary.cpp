#include "tools/report/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "tools/report/series.h"
#include "tools/report/terminal.h"

namespace pdiff {
namespace {

std::string with_op(const std::string& node, const std::string& op, const std::string& scope) {
  const std::string name = layer_name(node, op, scope);
  return name.find(op) != std::string::npos ? name : fmt::format("{} ({})", name, op);
}

}  // namespace

std::string title_of(const RunReport& run) {
  if (run.precision == "device") return "the device (" + run.model + ")";
  return run.model + (run.precision == "as written" ? " " : " in ") + run.precision;
}

std::vector<const TensorDrift*> worst_outputs(const RunReport& run, const Gate& gate) {
  std::vector<const TensorDrift*> outputs;
  outputs.reserve(run.outputs.size());
  for (const TensorDrift& output : run.outputs) outputs.push_back(&output);
  const auto rank = [&](const TensorDrift* t) {
    return std::pair(gate.admits(t->statistics), t->statistics.sqnr_db());
  };
  std::stable_sort(outputs.begin(), outputs.end(), [&](auto* a, auto* b) { return rank(a) < rank(b); });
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
  std::string bounds = gate.min_sqnr_db ? fmt::format("{:g} dB", *gate.min_sqnr_db) : "";
  if (gate.min_cosine) bounds += fmt::format("{}cosine {:g}", bounds.empty() ? "" : " and ", *gate.min_cosine);
  return bounds;
}

std::string verdict_of(const Comparison& comparison) {
  const Gate& gate = comparison.gate;
  const RunReport& run = comparison.runs.back();
  const TensorDrift& output = *worst_outputs(run, gate).front();
  const kernels::DriftStatistics& statistics = output.statistics;
  const std::string state =
      statistics.nonfinite_mismatches > 0
          ? fmt::format("has {} values that are missing, NaN or infinite on one side only",
                        statistics.nonfinite_mismatches)
          : (statistics.error_energy == 0 ? "is " : "is at ") + format_decibels(statistics.sqnr_db());
  const bool only_a_part = gate.admits_outputs(run) && !gate.admits(run);
  return fmt::format("{}{}: '{}' {}; the gate is {}{}", title_of(run), detailed_point(comparison.series), output.name,
                     state, bounds_of(gate), only_a_part ? ", but a part of an output is destroyed" : "");
}

std::string layer_name(const std::string& node, const std::string& op, const std::string& scope) {
  if (scope.empty() || node.find(scope) != std::string::npos) return node;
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
  if (!run.drift_start) return gate.admits(run) ? "nowhere: the outputs are within the gate" : "in the outputs";
  const TensorDrift& start = run.tensors[*run.drift_start];
  return fmt::format("at {}, from where it stays beyond the gate: {}", with_op(start.node, start.op, start.scope),
                     format_decibels(start.statistics.sqnr_db()));
}

}  // namespace pdiff
