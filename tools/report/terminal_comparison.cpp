#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "runtime/drift/comparison.h"
#include "tools/report/device.h"
#include "tools/report/remedy.h"
#include "tools/report/series.h"
#include "tools/report/summary.h"
#include "tools/report/terminal.h"

namespace pdiff {
namespace {

using Rows = std::vector<std::vector<Cell>>;

double sqnr_of(const TensorDrift& tensor) { return tensor.statistics.sqnr_db(); }

Cell sqnr_cell(const TensorDrift& tensor, const Gate& gate) {
  return {format_decibels(sqnr_of(tensor)), gate.admits(tensor.statistics) ? Tone::good : Tone::bad};
}

void add_runs(Page& page, const Comparison& comparison) {
  const bool several = comparison.runs.back().outputs.size() > 1;
  Rows rows{{{"run"}, {several ? "worst output" : "output"}, {"SQNR"}, {"cosine"}, {"max error"}, {"time"}},
            {{comparison.reference + " (reference)"}, {}, {}, {}, {}, {format_seconds(comparison.reference_seconds)}}};
  for (Cell& heading : rows[0]) heading.tone = Tone::faint;
  for (const RunReport& run : comparison.runs) {
    const TensorDrift& output = *worst_outputs(run, comparison.gate).front();
    rows.push_back({{title_of(run)},
                    {output.name},
                    sqnr_cell(output, comparison.gate),
                    {fmt::format("{:.6f}", output.statistics.cosine())},
                    {fmt::format("{:.3g}", output.statistics.max_abs_error)},
                    {format_seconds(run.seconds)}});
  }
  page.table("<<>>>>", std::move(rows));
}

std::string family_of(const TensorDrift& tensor) {
  std::string name = layer_name(tensor.node, tensor.op, tensor.scope);
  std::erase_if(name, [](unsigned char c) { return std::isdigit(c) != 0; });
  return name;
}

/// The worst tensors, with those that differ only in their numbers folded into one row.
void add_worst_layers(Page& page, const RunReport& run, const Gate& gate, size_t most) {
  std::vector<const TensorDrift*> ranked;
  std::map<std::string, int> alike;
  for (const TensorDrift& tensor : run.tensors) ranked.push_back(&tensor);
  std::stable_sort(ranked.begin(), ranked.end(), [](auto* a, auto* b) { return sqnr_of(*a) < sqnr_of(*b); });
  std::erase_if(ranked, [&](const TensorDrift* tensor) { return alike[family_of(*tensor)]++ > 0; });
  Rows rows;
  for (const TensorDrift* tensor : ranked) {
    if (rows.size() == most || tensor->statistics.error_energy + double(tensor->statistics.nonfinite_mismatches) == 0)
      break;
    const int others = alike[family_of(*tensor)] - 1;
    rows.push_back({{rows.empty() ? "worst layers" : ""},
                    sqnr_cell(*tensor, gate),
                    {tensor->op},
                    {layer_name(tensor->node, tensor->op, tensor->scope)},
                    {others > 0 ? fmt::format("worst of {}", others + 1) : "", Tone::faint},
                    {casualties_of(*tensor), Tone::warning}});
  }
  page.table("<><<<<", std::move(rows));
}

/// The layers that add the most error by themselves, one of each family.
void add_own_errors(Page& page, const RunReport& run, size_t most) {
  std::multimap<double, const TensorDrift*> ranked;
  for (const TensorDrift& tensor : run.tensors) {
    if (tensor.own) ranked.emplace(tensor.own->sqnr_db(), &tensor);
  }
  std::map<std::string, int> alike;
  Rows rows;
  for (const auto& [sqnr, tensor] : ranked) {
    if (rows.size() == most || alike[family_of(*tensor)]++ > 0) continue;
    rows.push_back({{rows.empty() ? "by itself" : ""},
                    {format_decibels(sqnr)},
                    {tensor->op},
                    {layer_name(tensor->node, tensor->op, tensor->scope)},
                    {format_decibels(sqnr_of(*tensor)) + " end to end", Tone::faint}});
  }
  if (!rows.empty()) page.table("<><<<", std::move(rows));
}

void add_finding(Page& page, const Finding& finding, const Remedy& remedy, bool name_sample) {
  page.paragraph({fmt::format("  {}  ", name_of(finding.kind)), Tone::bad}, place_of(finding, name_sample),
                 Tone::heading);
  page.paragraph({"      "}, evidence_of(finding));
  // Not wrapped, so that they can be pasted.
  if (!remedy.command.empty()) page.line({{"      run   ", Tone::faint}, {remedy.command}});
  if (!remedy.check.empty()) page.line({{"      then  ", Tone::faint}, {remedy.check}});
}

/// `room` is roughly the lines that it may take.
void add_details(Page& page, const Comparison& comparison, const RunReport& run, const Invocation& invocation,
                 size_t room) {
  constexpr size_t kLinesOfFinding = 5;
  constexpr size_t kFewestLayers = 2;
  constexpr size_t kMostLayers = 6;
  page.line();
  const std::string counts =
      fmt::format("  {} tensors compared, {} without a partner", run.tensors.size(), run.unpaired);
  page.line({{title_of(run), Tone::heading}, {run.tensors.empty() ? "" : counts, Tone::faint}});
  const size_t shown = std::min(run.findings.size(), std::max<size_t>(1, room / kLinesOfFinding));
  for (size_t i = 0; i < shown; ++i) {
    add_finding(page, run.findings[i], remedy_for(run.findings[i], run, invocation), comparison.samples > 1);
  }
  if (shown < run.findings.size()) {
    page.line({{fmt::format("  and {} more; see --json or --html", run.findings.size() - shown), Tone::faint}});
  }
  if (run.tensors.empty()) return;
  page.paragraph({"  drift starts  "}, drift_start_of(run, comparison.gate));
  add_worst_layers(page, run, comparison.gate,
                   std::clamp(room - std::min(room, shown * kLinesOfFinding), kFewestLayers, kMostLayers));
  add_own_errors(page, run, kMostLayers);
}

}  // namespace

std::string to_text(const Comparison& comparison, const Invocation& invocation, TextStyle style) {
  constexpr size_t kLinesForDetails = 16;
  constexpr size_t kMostNotes = 2;
  const RunReport& candidate = comparison.runs.back();
  Page page(style);
  page.paragraph(comparison.passed ? Cell{"PASS  ", Tone::good} : Cell{"FAIL  ", Tone::bad}, verdict_of(comparison));
  page.line();
  add_series(page, comparison);
  add_runs(page, comparison);
  // An earlier run earns its lines only by trouble.
  std::vector<const RunReport*> detailed;
  for (const RunReport& run : comparison.runs) {
    if (!run.findings.empty() || (!run.tensors.empty() && (&run == &candidate || !comparison.gate.admits(run)))) {
      detailed.push_back(&run);
    }
  }
  for (const RunReport* run : detailed)
    add_details(page, comparison, *run, invocation, kLinesForDetails / detailed.size());
  add_device_text(page, comparison);
  page.line();
  for (size_t i = 0; i < std::min(kMostNotes, candidate.notes.size()); ++i) {
    const Finding& note = candidate.notes[i];
    page.paragraph({"Note: ", Tone::warning},
                   fmt::format("{} {}: {}", name_of(note.kind), place_of(note, false), note.evidence));
  }
  for (const std::string& warning : comparison.warnings) page.paragraph({"Warning: ", Tone::warning}, warning);
  page.paragraph({"Assumed: ", Tone::faint}, assumptions_of(comparison), Tone::faint);
  return page.text();
}

}  // namespace pdiff
