#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "runtime/drift/comparison.h"
#include "tools/report/terminal.h"

namespace pdiff {
namespace {

using Rows = std::vector<std::vector<Cell>>;

double sqnr_of(const TensorDrift& tensor) { return tensor.statistics.sqnr_db(); }

std::string title_of(const RunReport& run) {
  return run.model + (run.precision == "as written" ? " " : " in ") + run.precision;
}

/// One that the gate refuses, if any, and among those the furthest off.
const TensorDrift& worst_output(const RunReport& run, const Gate& gate) {
  return *std::min_element(run.outputs.begin(), run.outputs.end(), [&](const TensorDrift& a, const TensorDrift& b) {
    return std::pair(gate.admits(a.statistics), sqnr_of(a)) < std::pair(gate.admits(b.statistics), sqnr_of(b));
  });
}

Cell sqnr_cell(const TensorDrift& tensor, const Gate& gate) {
  return {format_decibels(sqnr_of(tensor)), gate.admits(tensor.statistics) ? Tone::good : Tone::bad};
}

/// "3 NaN, 12 clipped": only what the reference lacks.
std::string casualties(const TensorDrift& tensor) {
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

void add_verdict(Page& page, const Comparison& comparison) {
  const Gate& gate = comparison.gate;
  const RunReport& run = comparison.runs.back();
  const TensorDrift& output = worst_output(run, gate);
  std::string bounds = gate.min_sqnr_db ? fmt::format("{:g} dB", *gate.min_sqnr_db) : "";
  if (gate.min_cosine) bounds += fmt::format("{}cosine {:g}", bounds.empty() ? "" : " and ", *gate.min_cosine);
  const std::string state =
      output.statistics.nonfinite_mismatches > 0
          ? fmt::format("has {} values that are missing, NaN or infinite on one side only",
                        output.statistics.nonfinite_mismatches)
          : (output.statistics.error_energy == 0 ? "is " : "is at ") + format_decibels(sqnr_of(output));
  page.paragraph(comparison.passed ? Cell{"PASS  ", Tone::good} : Cell{"FAIL  ", Tone::bad},
                 fmt::format("{}: '{}' {}; the gate is {}", title_of(run), output.name, state, bounds));
}

void add_runs(Page& page, const Comparison& comparison) {
  const bool several = comparison.runs.back().outputs.size() > 1;
  Rows rows{{{"run"}, {several ? "worst output" : "output"}, {"SQNR"}, {"cosine"}, {"max error"}, {"time"}},
            {{comparison.reference + " (reference)"}, {}, {}, {}, {}, {format_seconds(comparison.reference_seconds)}}};
  for (Cell& heading : rows[0]) heading.tone = Tone::faint;
  for (const RunReport& run : comparison.runs) {
    const TensorDrift& output = worst_output(run, comparison.gate);
    rows.push_back({{title_of(run)},
                    {output.name},
                    sqnr_cell(output, comparison.gate),
                    {fmt::format("{:.6f}", output.statistics.cosine())},
                    {fmt::format("{:.3g}", output.statistics.max_abs_error)},
                    {format_seconds(run.seconds)}});
  }
  page.table("<<>>>>", std::move(rows));
}

std::string without_digits(std::string name) {
  std::erase_if(name, [](unsigned char c) { return std::isdigit(c) != 0; });
  return name;
}

/// The worst tensors, with those that differ only in their numbers folded into one row.
void add_worst_layers(Page& page, const RunReport& run, const Gate& gate, size_t most) {
  std::vector<const TensorDrift*> ranked;
  std::map<std::string, int> alike;
  for (const TensorDrift& tensor : run.tensors) ranked.push_back(&tensor);
  std::stable_sort(ranked.begin(), ranked.end(), [](auto* a, auto* b) { return sqnr_of(*a) < sqnr_of(*b); });
  std::erase_if(ranked, [&](const TensorDrift* tensor) { return alike[without_digits(tensor->node)]++ > 0; });
  Rows rows;
  for (const TensorDrift* tensor : ranked) {
    if (rows.size() == most || tensor->statistics.error_energy + double(tensor->statistics.nonfinite_mismatches) == 0)
      break;
    const int others = alike[without_digits(tensor->node)] - 1;
    rows.push_back({{rows.empty() ? "worst layers" : ""},
                    sqnr_cell(*tensor, gate),
                    {tensor->op},
                    {tensor->node},
                    {others > 0 ? fmt::format("worst of {}", others + 1) : "", Tone::faint},
                    {casualties(*tensor), Tone::warning}});
  }
  page.table("<><<<<", std::move(rows));
}

void add_layers(Page& page, const RunReport& run, const Gate& gate, size_t most) {
  page.line();
  page.line(
      {{title_of(run), Tone::heading},
       {fmt::format("  {} tensors compared, {} without a partner", run.tensors.size(), run.unpaired), Tone::faint}});
  const auto first = std::find_if(run.tensors.begin(), run.tensors.end(),
                                  [&](const TensorDrift& tensor) { return !gate.admits(tensor.statistics); });
  page.paragraph({"  drift starts  "}, first == run.tensors.end()
                                           ? "nowhere: every tensor is within the gate"
                                           : fmt::format("at {} ({}), the first tensor beyond the gate: {}",
                                                         first->node, first->op, format_decibels(sqnr_of(*first))));
  add_worst_layers(page, run, gate, most);
}

}  // namespace

std::string to_text(const Comparison& comparison, TextStyle style) {
  Page page(style);
  add_verdict(page, comparison);
  page.line();
  add_runs(page, comparison);
  // An earlier run earns its lines only by failing.
  std::vector<const RunReport*> detailed;
  for (const RunReport& run : comparison.runs) {
    if (!run.tensors.empty() && (&run == &comparison.runs.back() || !comparison.gate.admits(run)))
      detailed.push_back(&run);
  }
  for (const RunReport* run : detailed) add_layers(page, *run, comparison.gate, detailed.size() > 1 ? 3 : 6);
  page.line();
  for (const std::string& warning : comparison.warnings) page.paragraph({"Warning: ", Tone::warning}, warning);
  std::string assumed;
  for (const std::string& assumption : comparison.assumptions) assumed += assumption + "; ";
  page.paragraph({"Assumed: ", Tone::faint},
                 fmt::format("{}times are this CPU's ({}), not a device's.", assumed, describe_machine()), Tone::faint);
  return page.text();
}

}  // namespace pdiff
