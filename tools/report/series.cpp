#include "tools/report/series.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "tools/report/summary.h"

namespace pdiff {
namespace {

using Row = std::vector<Cell>;

/// Null if the run has no tensor of that kind.
const Series::Output* worst_of(const Series::Run& run, const Gate& gate, bool state) {
  const Series::Output* worst = nullptr;
  for (const Series::Output& output : run.outputs) {
    if (output.is_state == state && (worst == nullptr || rank_of(output, gate) < rank_of(*worst, gate)))
      worst = &output;
  }
  return worst;
}

Cell run_cell(const Series::Run& run, const Gate& gate) {
  const auto worst =
      std::ranges::min_element(run.outputs, {}, [&](const Drift& output) { return rank_of(output, gate); });
  return {figure_of(*worst), run.passed ? Tone::good : Tone::bad};
}

Table sweep_table(const Comparison& comparison) {
  std::vector<Row> rows{{{comparison.series.axis}}};
  for (const RunReport& run : comparison.runs) rows[0].insert(rows[0].end(), {{title_of(run)}, {}});
  for (const Series::Point& point : comparison.series.points) {
    Row& row = rows.emplace_back(Row{{std::to_string(point.at)}});
    for (const Series::Run& run : point.runs) {
      row.push_back(run_cell(run, comparison.gate));
      row.push_back({run.findings.empty() ? "" : std::string(name_of(run.findings[0].kind)), Tone::warning});
    }
  }
  std::string alignment = ">";
  for (size_t run = 0; run < comparison.runs.size(); ++run) alignment += "><";
  return {"Drift against size", "in the worst output", alignment, std::move(rows)};
}

/// The candidate in full, and the other runs by their least SQNR.
Table steps_table(const Comparison& comparison) {
  constexpr size_t kMostRows = 32;
  const Series& series = comparison.series;
  const size_t stride = (series.points.size() + kMostRows - 1) / kMostRows;
  const bool has_state = worst_of(series.points[0].runs.back(), comparison.gate, true) != nullptr;
  std::vector<Row> rows{{{"step"}, {"worst output"}, {"SQNR"}, {"std ratio"}}};
  if (has_state) rows[0].insert(rows[0].end(), {{"state"}, {"SQNR"}, {"std ratio"}});
  for (size_t run = 0; run + 1 < comparison.runs.size(); ++run) rows[0].push_back({title_of(comparison.runs[run])});
  for (size_t index = 0; index < series.points.size(); ++index) {
    if (index % stride != 0 && index != series.detailed && index + 1 != series.points.size()) continue;
    const Series::Point& point = series.points[index];
    Row& row = rows.emplace_back(Row{{std::to_string(point.at)}});
    for (const bool state : {false, true}) {
      const Series::Output* output = worst_of(point.runs.back(), comparison.gate, state);
      if (output == nullptr) continue;
      row.insert(row.end(),
                 {{output->name}, judged_figure(*output, comparison.gate), {fmt::format("{:.4f}", output->std_ratio)}});
    }
    for (size_t run = 0; run + 1 < point.runs.size(); ++run) {
      row.push_back(run_cell(point.runs[run], comparison.gate));
    }
  }
  return {"Drift over the steps", "each run feeds itself",
          (has_state ? "><>><>>" : "><>>") + std::string(comparison.runs.size() - 1, '>'), std::move(rows)};
}

Json run_json(const Series::Run& run, bool is_step) {
  Json json{{"verdict", run.passed ? "pass" : "fail"}, {"sqnr_db", decibels_json(standing_of(run).second)}};
  for (const Series::Output& output : run.outputs) {
    Json entry{{"name", output.name},
               {"sqnr_db", decibels_json(output.statistics.sqnr_db())},
               {"cosine", output.statistics.cosine()}};
    add_mismatches(entry, output);
    if (is_step) entry["std_ratio"] = output.std_ratio;
    json[output.is_state ? "states" : "outputs"].push_back(std::move(entry));
  }
  if (!is_step) {
    json["findings"] = array_of(run.findings, [](const Finding& finding) {
      return Json{{"kind", name_of(finding.kind)}, {"node", finding.node}, {"evidence", finding.evidence}};
    });
  }
  return json;
}

}  // namespace

std::string detailed_point(const Series& series) {
  if (series.points.empty()) return "";
  const int64_t at = series.points[series.detailed].at;
  return series.axis.empty() ? fmt::format(" in step {}", at) : fmt::format(" at {}={}", series.axis, at);
}

std::optional<Table> series_table(const Comparison& comparison) {
  if (comparison.series.points.empty()) return std::nullopt;
  return comparison.series.axis.empty() ? steps_table(comparison) : sweep_table(comparison);
}

void add_series(Json& report, const Comparison& comparison) {
  const Series& series = comparison.series;
  const bool is_step = series.axis.empty();
  for (const Series::Point& point : series.points) {
    Json entry = is_step ? Json{{"step", point.at}} : Json{{"axis", series.axis}, {"size", point.at}};
    entry["runs"] = array_of(point.runs, [&](const Series::Run& run) { return run_json(run, is_step); });
    report[is_step ? "steps" : "sweep"].push_back(std::move(entry));
  }
}

}  // namespace pdiff
