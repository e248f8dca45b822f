#include "tools/report/html.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <list>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "page.h"
#include "tools/report/device.h"
#include "tools/report/remedy.h"
#include "tools/report/series.h"
#include "tools/report/summary.h"
#include "tools/report/tables.h"

namespace pdiff {
namespace {

using Places = std::unordered_map<std::string_view, size_t>;

constexpr size_t kMostOutputs = 4;
constexpr size_t kMostAxes = 3;
constexpr size_t kMostPoints = 512;  // along an axis; a chart has about as many pixels

/// Null for an exact match.
Json decibels(double sqnr_db) {
  constexpr double kLost = -999;
  return std::isinf(sqnr_db) && sqnr_db > 0 ? Json() : Json(std::round(std::max(kLost, sqnr_db) * 1e5) / 1e5);
}

Json decibels(const SliceDrift& slice) {
  if (slice.lost > 0) return decibels(-HUGE_VAL);
  return decibels(slice.error_energy == 0 ? HUGE_VAL : 10 * std::log10(slice.reference_energy / slice.error_energy));
}

Json printable_list(const std::vector<std::string>& texts) {
  Json list = Json::array();
  for (const std::string& text : texts) list.push_back(printable(text));
  return list;
}

/// The tensors of all runs, each of which lists some of them in the same order.
Json layers_json(const Comparison& comparison, Places& places) {
  std::list<const TensorDrift*> layers;
  std::unordered_map<std::string_view, std::list<const TensorDrift*>::iterator> listed;
  for (const RunReport& run : comparison.runs) {
    auto next = layers.begin();
    for (const TensorDrift& tensor : run.tensors) {
      const auto [entry, is_new] = listed.try_emplace(tensor.name);
      if (is_new) entry->second = layers.insert(next, &tensor);
      next = std::next(entry->second);
    }
  }
  Json rows = Json::array();
  for (const TensorDrift* layer : layers) {
    places.emplace(layer->name, rows.size());
    rows.push_back({printable(layer_name(layer->node, layer->op, layer->scope)), layer->node, printable(layer->op),
                    printable(layer->name), layer->shape});
  }
  return rows;
}

Json tensors_json(const RunReport& run, const Gate& gate, const Places& places) {
  Json rows = Json::array();
  for (const TensorDrift& tensor : run.tensors) {
    const kernels::DriftStatistics& drift = tensor.statistics;
    rows.push_back({places.at(tensor.name), decibels(drift.sqnr_db()), drift.cosine(), drift.max_abs_error,
                    drift.candidate.min, drift.candidate.max, gate.admits(tensor),
                    drift.nonfinite_mismatches + tensor.losses.clipped + tensor.losses.flushed, casualties_of(tensor)});
  }
  return rows;
}

Json table_json(const Table& table) {
  constexpr std::array kClasses{"", "good", "bad", "warn", "", "faint"};  // by tone
  Json rows = Json::array();
  for (const std::vector<Cell>& row : table.rows) {
    Json& cells = rows.emplace_back(Json::array());
    for (const Cell& cell : row) cells.push_back(Json::array({printable(cell.text), kClasses.at(size_t(cell.tone))}));
  }
  return {{"title", table.title}, {"remark", printable(table.remark)}, {"alignment", table.alignment}, {"rows", rows}};
}

Json findings_json(const std::vector<Finding>& findings, const RunReport& run, const Invocation& invocation,
                   bool name_sample) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    const Remedy remedy = remedy_for(finding, run, invocation);
    list.push_back({{"kind", name_of(finding.kind)},
                    {"node", finding.node},
                    {"place", printable(place_of(finding, name_sample))},
                    {"evidence", printable(evidence_of(finding))},
                    {"also_at", printable_list(finding.also_at)},
                    {"command", remedy.command},
                    {"check", remedy.check}});
  }
  return list;
}

Json magnitudes_json(const Magnitudes& magnitudes) {
  Json bins = Json::array();
  for (int bin = 0; bin < std::ssize(magnitudes.bins); ++bin) {
    if (magnitudes.bins[bin] > 0) bins.push_back({bin + Magnitudes::kLeastExponent, magnitudes.bins[bin]});
  }
  return {{"bins", bins}, {"zeros", magnitudes.zeros}, {"nonfinite", magnitudes.nonfinite}};
}

Json axis_json(const AxisProfile& axis) {
  const size_t points = std::min(kMostPoints, axis.slices.size());
  std::vector<SliceDrift> merged(points);
  for (size_t index = 0; index < axis.slices.size(); ++index)
    merged[index * points / axis.slices.size()].merge(axis.slices[index]);
  Json figures = Json::array();
  for (const SliceDrift& slice : merged) figures.push_back(decibels(slice));
  return {{"axis", axis.axis}, {"size", axis.size}, {"sqnr_db", figures}};
}

Json detail_json(const TensorDetail& detail) {
  Json axes = Json::array();
  for (const AxisProfile& axis : detail.profile.axes()) {
    if (axis.axis != AxisProfile::kRows) axes.push_back(axis_json(axis));
    if (axes.size() > kMostAxes) axes.erase(0);
  }
  const std::string layer = layer_name(detail.node, detail.op, detail.scope);
  return {{"title", printable(detail.name.starts_with(layer) ? detail.name : detail.name + ", from " + layer)},
          {"sample", printable(detail.sample)},
          {"shape", detail.shape},
          {"sqnr_db", decibels(detail.sqnr_db)},
          {"format", detail.format},
          {"smallest", detail.smallest},
          {"largest", detail.largest},
          {"reference", magnitudes_json(detail.reference)},
          {"own", magnitudes_json(detail.own)},
          {"axes", axes}};
}

Json run_json(const Comparison& comparison, const RunReport& run, const Invocation& invocation, const Places& places) {
  Json details = Json::array();
  for (const TensorDetail& detail : run.details) details.push_back(detail_json(detail));
  Json operators = Json::array();
  for (const auto& [op, seconds] : run.operator_seconds) operators.push_back(Json::array({printable(op), seconds}));
  return {{"title", printable(title_of(run))},
          {"is_plain", run.precision == "fp32"},
          {"findings", findings_json(run.findings, run, invocation, comparison.samples > 1)},
          {"notes", findings_json(run.notes, run, invocation, false)},
          {"drift_start", run.tensors.empty() ? "" : printable(drift_start_of(run, comparison.gate))},
          {"tensors", tensors_json(run, comparison.gate, places)},
          {"unpaired", run.unpaired},
          {"details", details},
          {"operators", operators}};
}

}  // namespace

std::string to_html(const Comparison& comparison, const Invocation& invocation) {
  Places places;
  Json data{{"passed", comparison.passed},
            {"verdict", printable(verdict_of(comparison))},
            {"min_sqnr_db", comparison.gate.min_sqnr_db ? Json(*comparison.gate.min_sqnr_db) : Json()},
            {"outputs", table_json(runs_table(comparison, kMostOutputs))},
            {"search", search_command(comparison, invocation)},
            {"tables", Json::array()},
            {"warnings", printable_list(comparison.warnings)},
            {"assumed", printable(assumptions_of(comparison))},
            {"layers", layers_json(comparison, places)}};
  for (const RunReport& run : comparison.runs) data["runs"].push_back(run_json(comparison, run, invocation, places));
  if (const std::optional<Table> series = series_table(comparison)) data["tables"].push_back(table_json(*series));
  for (const Table& table : device_tables(comparison)) data["tables"].push_back(table_json(table));

  std::string page(kPageBeforeData);
  // Only '<' can end a script element or open a comment in one.
  for (const char c : data.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    page += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return page += kPageAfterData;
}

}  // namespace pdiff
