#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "runtime/drift/comparison.h"
#include "tools/report/device.h"
#include "tools/report/remedy.h"
#include "tools/report/series.h"
#include "tools/report/summary.h"
#include "tools/report/tables.h"
#include "tools/report/terminal.h"

namespace pdiff {
namespace {

using Rows = std::vector<std::vector<Cell>>;

void add_worst_layers(Page& page, const RunReport& run, const Gate& gate, size_t most) {
  Table table = worst_layers_table(run, gate, most);
  Rows rows(table.rows.begin() + 1, table.rows.end());
  for (std::vector<Cell>& row : rows) row.insert(row.begin(), {&row == rows.data() ? "worst layers" : ""});
  page.table("<" + table.alignment, std::move(rows));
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
                    {figure_of(*tensor) + " end to end", Tone::faint}});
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
  if (const std::optional<Table> series = series_table(comparison)) {
    page.table(*series);
    page.line();
  }
  page.table(runs_table(comparison, 1));
  // An earlier run earns its lines only by trouble.
  std::vector<const RunReport*> detailed;
  for (const RunReport& run : comparison.runs) {
    if (!run.findings.empty() || (!run.tensors.empty() && (&run == &candidate || !passes(run, comparison.gate)))) {
      detailed.push_back(&run);
    }
  }
  for (const RunReport* run : detailed)
    add_details(page, comparison, *run, invocation, kLinesForDetails / detailed.size());
  if (const std::string search = search_command(comparison, invocation); !search.empty()) {
    page.line();
    page.line({{"No known fault explains this. To find the nodes to keep wider:", Tone::heading}});
    page.line({{"  " + search}});
  }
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
