#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "runtime/drift/device_export.h"
#include "runtime/drift/device_files.h"
#include "runtime/drift/device_report.h"
#include "runtime/graph/error.h"
#include "runtime/precision/vendors/edge_quantization.h"
#include "runtime/precision/vendors/pulsar2_config.h"
#include "tools/report/device.h"
#include "tools/report/remedy.h"
#include "tools/report/summary.h"

namespace pdiff {
namespace {

using Rows = std::vector<std::vector<Cell>>;
using Lines = std::vector<std::string>;

std::vector<Cell> headings(const Lines& names) {
  std::vector<Cell> cells;
  cells.reserve(names.size());
  for (const std::string& name : names) cells.push_back({name, Tone::faint});
  return cells;
}

void add_remarks(Page& page, const Lines& warnings, const Lines& assumptions) {
  for (const std::string& warning : warnings) page.paragraph({"Warning: ", Tone::warning}, warning);
  if (assumptions.empty()) return;
  page.paragraph({"Assumed: ", Tone::faint}, fmt::format("{}.", fmt::join(assumptions, "; ")), Tone::faint);
}

std::string change_from(const RecipeVariation& recipe, const RecipeVariation& variation) {
  Lines without;
  if (recipe.float_layers && !variation.float_layers) without.emplace_back("float32 layers");
  if (recipe.smoothing && !variation.smoothing) without.emplace_back("smoothing");
  const std::string name = without.empty() ? "as configured" : fmt::format("without {}", fmt::join(without, " or "));
  return variation.float_weights ? "that, if the weights were exact" : name;
}

Table variations_table(const std::vector<RecipeVariation>& variations) {
  const RecipeVariation& recipe = variations.front();
  const bool masks = recipe.clamped_mask_sqnr_db.has_value();
  const auto gain = [](double with, double without) {
    return std::isfinite(with - without) ? fmt::format("{:+.1f} dB", std::round(10 * (with - without)) / 10 + 0.0)
                                         : "an unknown amount";
  };
  Rows rows{headings({"", "SQNR", masks ? "mask clamped" : "", ""})};
  for (const RecipeVariation& row : variations) {
    const bool lacks_layers = recipe.float_layers != row.float_layers;
    std::string remark;
    if (!row.float_weights && lacks_layers != (recipe.smoothing != row.smoothing)) {
      remark = (lacks_layers ? "they gain " : "it gains ") + gain(recipe.sqnr_db, row.sqnr_db);
      if (masks) remark += ", and " + gain(*recipe.clamped_mask_sqnr_db, row.clamped_mask_sqnr_db.value()) + " clamped";
    }
    rows.push_back({{change_from(recipe, row)},
                    {format_decibels(row.sqnr_db)},
                    {masks ? format_decibels(row.clamped_mask_sqnr_db.value()) : ""},
                    {row.float_weights ? "Pulsar2 stores them as S8" : remark}});
  }
  return {"What each part of the recipe gains", "in the worst output", "<>><", std::move(rows)};
}

void add_mask_advice(Page& page, const RecipeVariation& recipe) {
  constexpr double kNotableDecibels = 3;
  if (!recipe.clamped_mask_sqnr_db || *recipe.clamped_mask_sqnr_db - recipe.sqnr_db < kNotableDecibels) return;
  page.paragraph(
      {"  "},
      fmt::format("The attention mask sets a scale, which costs {:.0f} dB. `optimize --passes clamp-mask` or "
                  "`export-pulsar2 --clamp-mask` takes it out of the way.",
                  *recipe.clamped_mask_sqnr_db - recipe.sqnr_db),
      Tone::warning);
}

Table analysis_table(const RunReport& run, const DeviceReport::Pulsar2& pulsar2) {
  constexpr size_t kFewRows = 5;
  std::vector<const TensorDrift*> shown;
  for (const TensorDrift& tensor : run.tensors.empty() ? run.outputs : run.tensors) shown.push_back(&tensor);
  const bool per_layer = pulsar2.per_layer && !run.tensors.empty();
  if (per_layer) std::erase_if(shown, [](const TensorDrift* tensor) { return !tensor->own; });
  const auto error_of = [&](const TensorDrift* tensor) { return per_layer ? tensor->own.value() : tensor->statistics; };
  const bool cut = !pulsar2.whole_table && shown.size() > kFewRows;
  if (cut) {
    std::ranges::stable_sort(shown, {}, [&](const TensorDrift* tensor) { return error_of(tensor).cosine(); });
    shown.resize(kFewRows);
  }
  Rows rows{headings({"Operator", "Type", "Output Tensor", "Shape", "QDType", "Cosin", "MSE"})};
  for (const TensorDrift* tensor : shown) {
    const std::string type = tensor->format.empty() ? "FP32" : pulsar2_name_of(format_named(tensor->format));
    rows.push_back({{tensor->node},
                    {tensor->op},
                    {tensor->name},
                    {fmt::format("({})", fmt::join(tensor->shape, ", "))},
                    {run.precision == "as written" ? ""
                     : type.empty()                ? tensor->format
                                                   : type},
                    {fmt::format("{:.5f}", error_of(tensor).cosine())},
                    {fmt::format(error_of(tensor).mse() < 1e6 ? fmt::runtime("{:.5f}") : fmt::runtime("{:.5e}"),
                                 error_of(tensor).mse())}});
  }
  return {per_layer ? "Precision analysis, PerLayer" : "Precision analysis, EndToEnd",
          cut ? "the lowest cosines; \"precision_analysis\": true lists all" : "", "<<<<<>>", std::move(rows)};
}

std::string first_values(std::span<const float> values) {
  constexpr size_t kMost = 4;
  return fmt::format("{}{}", fmt::join(values.first(std::min(kMost, values.size())), " "),
                     values.size() > kMost ? " ..." : "");
}

}  // namespace

std::vector<Table> device_tables(const Comparison& comparison) {
  if (!comparison.device) return {};
  const DeviceReport& report = *comparison.device;
  std::vector<Table> tables;
  if (!report.against_emulation.empty()) {
    Rows rows{headings({"output", "SQNR", "cosine", "max error"})};
    for (const TensorDrift& output : report.against_emulation) {
      rows.push_back({{output.name},
                      {figure_of(output)},
                      {fmt::format("{:.6f}", output.statistics.cosine())},
                      {max_error_of(output)}});
    }
    tables.push_back({"The device against the emulation", "in " + comparison.runs[comparison.runs.size() - 2].precision,
                      "<>>>", std::move(rows)});
  }
  if (!report.pulsar2) return tables;
  tables.push_back(analysis_table(comparison.runs.at(report.pulsar2->run), *report.pulsar2));
  if (!report.pulsar2->variations.empty()) tables.push_back(variations_table(report.pulsar2->variations));
  return tables;
}

void add_device_text(Page& page, const Comparison& comparison) {
  if (!comparison.device) return;
  const DeviceReport& report = *comparison.device;
  for (Table& table : device_tables(comparison)) {
    page.line();
    page.line({{table.title, Tone::heading}, {table.remark.empty() ? "" : "  " + table.remark, Tone::faint}});
    page.table(std::move(table));
  }
  if (report.pulsar2 && !report.pulsar2->variations.empty()) add_mask_advice(page, report.pulsar2->variations.front());
  if (report.left_to_qdq) {
    Lines counts;
    for (const auto& [op, count] : *report.left_to_qdq) counts.push_back(fmt::format("{} {}", op, count));
    page.line();
    page.paragraph({"Left to plain Q/DQ emulation  ", Tone::heading},
                   counts.empty() ? "nothing" : fmt::format("{}", fmt::join(counts, ", ")));
  }
}

std::string describe(const EdgeQuantization& edge) {
  return fmt::format("{}, scale {}, zero point {}{}", name_of(edge.codes), first_values(edge.scales),
                     first_values(edge.zero_points), edge.scales.size() > 1 ? fmt::format(", axis {}", edge.axis) : "");
}

std::string to_text(const WrittenInputs& written, TextStyle style) {
  Page page(style);
  Rows rows;
  for (const WrittenInputs::File& file : written.files) {
    const BufferFormat& format = file.format;
    Lines terms;
    for (const auto& [name, term] : {std::pair("scale", &format.scale), std::pair("zero point", &format.zero_point),
                                     std::pair("mean", &format.mean), std::pair("std", &format.deviation)}) {
      if (term->defined()) terms.push_back(fmt::format("{} {}", name, first_values(term->values<float>())));
    }
    rows.push_back({{file.input},
                    {file.path},
                    {std::string(name_of(format.dtype))},
                    {to_string(Listed{file.shape})},
                    {fmt::format("{}", fmt::join(terms, ", "))}});
  }
  page.line({{fmt::format("Wrote {} sample{}", written.samples, written.samples == 1 ? "" : "s"), Tone::heading},
             {written.samples == 1 ? "" : ", each in a subfolder that list.txt names"}});
  page.table("<<<<<", std::move(rows));
  add_remarks(page, written.warnings, written.assumptions);
  return page.text();
}

std::string to_text(const std::vector<ExportedGraph>& graphs, TextStyle style) {
  Page page(style);
  for (const ExportedGraph& graph : graphs) {
    Lines inputs;
    Lines outputs;
    for (const auto& [name, shape] : graph.inputs) inputs.push_back(fmt::format("{} {}", name, Listed{shape}));
    for (const TensorDrift& output : graph.outputs) {
      outputs.push_back(fmt::format("{} at {} (cosine {:.5f})", output.name,
                                    format_decibels(output.statistics.sqnr_db()), output.statistics.cosine()));
    }
    if (&graph != graphs.data()) page.line();
    page.line({{graph.source, Tone::heading},
               {fmt::format("  {} nodes, now {}; {} in float32; {} calibration samples", graph.nodes_before,
                            graph.nodes_after, graph.float_layers.size(), graph.samples)}});
    page.paragraph({"  inputs    "}, fmt::format("{}", fmt::join(inputs, ", ")));
    page.paragraph({"  emulated  "}, fmt::format("{}", fmt::join(outputs, ", ")));
    page.line(
        {{"  build     "}, {fmt::format("cd {} && pulsar2 build --config config.json", shell_word(graph.folder))}});
    add_remarks(page, graph.warnings, graph.assumptions);
  }
  return page.text();
}

}  // namespace pdiff
