#include "tools/report/rewrite.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "tools/report/json.h"
#include "tools/report/remedy.h"
#include "tools/report/summary.h"

namespace pdiff {
namespace {

constexpr size_t kMaxRefusalsShown = 8;

Cell label(std::string_view text, Tone tone) { return {fmt::format("{:<12}", text), tone}; }

void describe_refusals(Page& page, const std::vector<PassReport::Refusal>& refusals) {
  for (size_t i = 0; i < std::min(refusals.size(), kMaxRefusalsShown); ++i) {
    const PassReport::Refusal& refusal = refusals[i];
    const std::string more = refusal.count > 1 ? fmt::format(" and {} more", refusal.count - 1) : "";
    page.paragraph(label("Left alone", Tone::warning),
                   fmt::format("{} at {}{}: {}", refusal.rule, refusal.node, more, refusal.reason));
  }
  if (refusals.size() > kMaxRefusalsShown) {
    page.paragraph(label("Left alone", Tone::warning),
                   fmt::format("for {} more reasons, which --json lists", refusals.size() - kMaxRefusalsShown));
  }
}

void describe_verification(Page& page, const Comparison& comparison) {
  std::vector<std::string> outputs;
  for (const TensorDrift& output : comparison.runs.back().outputs) {
    outputs.push_back(fmt::format("{} {}", output.name, figure_of(output)));
  }
  page.paragraph(comparison.passed ? label("Verified", Tone::good) : label("DIFFERS", Tone::bad),
                 fmt::format("against {}: {} (the gate is {})", comparison.reference, fmt::join(outputs, ", "),
                             bounds_of(comparison.gate)));
  for (const std::string& assumption : comparison.assumptions)
    page.paragraph(label("Assumed", Tone::faint), assumption, Tone::faint);
}

}  // namespace

std::string to_text(const Rewrite& rewrite, TextStyle style) {
  const PassReport& passes = rewrite.passes;
  Page page(style);
  std::string summary = fmt::format("{}: {} nodes, from {}", rewrite.output, passes.nodes_after, passes.nodes_before);
  if (passes.opset_after != passes.opset_before)
    summary += fmt::format("; opset {}, from {}", passes.opset_after, passes.opset_before);
  page.paragraph(label("Wrote", Tone::heading), summary);
  for (const std::string& sidecar : rewrite.sidecars) page.paragraph(label("Weights", Tone::heading), sidecar);
  if (!passes.applied.empty()) {
    std::vector<std::vector<Cell>> rows{{{"pass", Tone::heading}, {"rule", Tone::heading}, {"times", Tone::heading}}};
    for (const PassReport::Applied& entry : passes.applied)
      rows.push_back({{entry.pass}, {entry.rule}, {std::to_string(entry.count)}});
    page.line();
    page.table("<<>", std::move(rows));
    page.line();
  }
  std::vector<std::string> fused;
  fused.reserve(passes.fused.size());
  for (const auto& [op, count] : passes.fused) fused.push_back(fmt::format("{} {}", count, op));
  if (!fused.empty()) page.paragraph(label("Fused", Tone::heading), fmt::format("{}", fmt::join(fused, ", ")));
  describe_refusals(page, passes.refusals);
  for (const std::string& note : passes.notes) page.paragraph(label("Note", Tone::heading), note);
  if (rewrite.verification) describe_verification(page, *rewrite.verification);
  return page.text();
}

std::string to_json(const Rewrite& rewrite) {
  using Json = nlohmann::ordered_json;
  const PassReport& passes = rewrite.passes;
  Json report{
      {"input", rewrite.input},
      {"output", rewrite.output},
      {"sidecars", rewrite.sidecars},
      {"nodes_before", passes.nodes_before},
      {"nodes_after", passes.nodes_after},
      {"opset_before", passes.opset_before},
      {"opset_after", passes.opset_after},
      {"rules", Json::array()},
      {"fused", passes.fused},
      {"refusals", Json::array()},
      {"notes", passes.notes},
      {"verification",
       rewrite.verification ? Json::parse(to_json(*rewrite.verification, {.reference = rewrite.input})) : Json()},
      {"format_version", kReportFormatVersion}};
  for (const PassReport::Applied& entry : passes.applied) {
    report["rules"].push_back({{"pass", entry.pass}, {"rule", entry.rule}, {"count", entry.count}});
  }
  for (const PassReport::Refusal& entry : passes.refusals) {
    report["refusals"].push_back(
        {{"rule", entry.rule}, {"reason", entry.reason}, {"node", entry.node}, {"count", entry.count}});
  }
  return report.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace pdiff
