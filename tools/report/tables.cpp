#include "tools/report/tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "tools/report/summary.h"

namespace pdiff {

Table runs_table(const Comparison& comparison, size_t most_outputs) {
  const Gate& gate = comparison.gate;
  const bool counts = !gate.tolerances().empty();
  Table table{.alignment = counts ? "<<>>>>>" : "<<>>>>"};
  const auto add = [&](std::vector<Cell> row, Cell mismatches, std::string time) {
    row.resize(table.alignment.size() - (counts ? 2 : 1));
    if (counts) row.push_back(std::move(mismatches));
    row.push_back({std::move(time)});
    table.rows.push_back(std::move(row));
  };
  const bool picks = most_outputs == 1 && comparison.runs.back().outputs.size() > 1;
  add({{"run"}, {picks ? "worst output" : "output"}, {"SQNR"}, {"cosine"}, {"max error"}}, {"mismatches"}, "time");
  add({{comparison.reference + " (reference)"}}, {}, format_seconds(comparison.reference_seconds));
  for (const RunReport& run : comparison.runs) {
    const std::vector<const TensorDrift*> outputs = worst_outputs(run, gate);
    for (size_t i = 0; i < std::min(most_outputs, outputs.size()); ++i) {
      const TensorDrift& output = *outputs[i];
      const Tone verdict = gate.admits(output) ? Tone::good : Tone::bad;
      std::vector<Cell> row{{i == 0 ? title_of(run) : ""}, {output.name}};
      if (!output.holds_labels()) {
        row.insert(row.end(), {{format_decibels(output.statistics.sqnr_db()), verdict},
                               {fmt::format("{:.6f}", output.statistics.cosine())},
                               {max_error_of(output)}});
      }
      add(std::move(row), {mismatches_of(output), verdict}, i == 0 ? format_seconds(run.seconds) : "");
    }
    if (most_outputs > 1 && outputs.size() > most_outputs) {
      add({{}, {fmt::format("and {} no worse", outputs.size() - most_outputs), Tone::faint}}, {}, "");
    }
  }
  return table;
}

std::string family_of(const TensorDrift& tensor) {
  std::string name = layer_name(tensor.node, tensor.op, tensor.scope);
  std::erase_if(name, [](unsigned char c) { return std::isdigit(c) != 0; });
  return name;
}

Table worst_layers_table(const RunReport& run, const Gate& gate, size_t most) {
  std::vector<const TensorDrift*> ranked;
  std::map<std::string, int> alike;
  ranked.reserve(run.tensors.size());
  for (const TensorDrift& tensor : run.tensors) ranked.push_back(&tensor);
  std::ranges::stable_sort(ranked, {}, [](const TensorDrift* tensor) { return tensor->statistics.sqnr_db(); });
  std::erase_if(ranked, [&](const TensorDrift* tensor) { return alike[family_of(*tensor)]++ > 0; });
  Table table{"Worst layers", "", "><<<<", {{{"SQNR"}, {"operator"}, {"layer"}, {}, {}}}};
  for (const TensorDrift* tensor : ranked) {
    const bool is_exact = tensor->statistics.error_energy == 0 && tensor->statistics.nonfinite_mismatches == 0;
    if (table.rows.size() > most || is_exact) break;
    const int relatives = alike[family_of(*tensor)];
    table.rows.push_back({judged_figure(*tensor, gate),
                          {tensor->op},
                          {layer_name(tensor->node, tensor->op, tensor->scope)},
                          {relatives > 1 ? fmt::format("worst of {}", relatives) : "", Tone::faint},
                          {casualties_of(*tensor), Tone::warning}});
  }
  return table;
}

}  // namespace pdiff
