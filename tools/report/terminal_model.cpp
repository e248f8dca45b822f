// The terminal reports on one model.

#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/isa.h"
#include "kernels/parallel.h"
#include "runtime/drift/inspection.h"
#include "runtime/drift/single_run.h"
#include "runtime/graph/error.h"
#include "tools/report/device.h"
#include "tools/report/terminal.h"

namespace pdiff {
namespace {

using Rows = std::vector<std::vector<Cell>>;

std::string joined(const std::vector<std::string>& items, std::string_view separator = ", ") {
  return fmt::format("{}", fmt::join(items, separator));
}

void add_assumptions(Page& page, const std::vector<std::string>& assumptions) {
  if (!assumptions.empty()) page.paragraph({"Assumed: ", Tone::faint}, joined(assumptions, "; ") + ".", Tone::faint);
}

std::string declared_shape(const ValueInfo& value) {
  if (!value.dims) return "any shape";
  std::vector<std::string> dims;
  for (const Dim& dim : *value.dims)
    dims.push_back(dim.size ? std::to_string(*dim.size) : dim.name.empty() ? "?" : dim.name);
  return "[" + joined(dims) + "]";
}

void add_values(Page& page, const std::string& heading, const std::vector<ValueInfo>& values,
                const Inspection& inspection) {
  Rows rows;
  for (const ValueInfo& value : values) {
    const auto edge = inspection.quantization.find(value.name);
    rows.push_back({{value.name},
                    {std::string(name_of(value.dtype))},
                    {declared_shape(value)},
                    {edge == inspection.quantization.end() ? "" : describe(edge->second)}});
  }
  page.line({{heading, Tone::heading}});
  page.table("<<<<", std::move(rows));
}

}  // namespace

std::string describe_machine() {
  const int threads = kernels::thread_count();
  return fmt::format("{}, {} thread{}", kernels::name_of(kernels::active_isa()), threads, threads == 1 ? "" : "s");
}

std::string to_text(const RunResult& result, TextStyle style) {
  Page page(style);
  Rows rows;
  for (const NamedTensor& output : result.outputs) {
    rows.push_back(
        {{output.name}, {std::string(name_of(output.tensor.dtype()))}, {to_string(Listed{output.tensor.shape()})}});
  }
  page.table("<<<", std::move(rows));
  add_assumptions(page, result.assumptions);
  return page.text();
}

std::string to_text(const Benchmark& benchmark, TextStyle style) {
  constexpr size_t kMostRows = 15;
  Page page(style);
  page.line({{format_seconds(benchmark.seconds) + " a pass", Tone::heading},
             {fmt::format(" in {}: the median of {}, on this CPU ({}); planning took {}", benchmark.precision,
                          benchmark.passes, describe_machine(), format_seconds(benchmark.planning_seconds))}});
  std::vector<std::pair<std::string, OperatorTime>> operators(benchmark.operators.begin(), benchmark.operators.end());
  std::ranges::sort(operators, [](const auto& a, const auto& b) { return a.second.seconds > b.second.seconds; });
  for (; operators.size() > kMostRows; operators.pop_back()) {
    auto& rest = operators[kMostRows - 1];
    rest = {
        "others",
        {rest.second.kernels + operators.back().second.kernels, rest.second.seconds + operators.back().second.seconds}};
  }
  Rows rows{{{"time", Tone::faint},
             {"share", Tone::faint},
             {"kernels", Tone::faint},
             {"operators, with what is fused to them", Tone::faint}}};
  for (const auto& [name, time] : operators) {
    rows.push_back({{format_seconds(time.seconds)},
                    {fmt::format("{:.1f}%", 100 * time.seconds / benchmark.seconds)},
                    {std::to_string(time.kernels)},
                    {name}});
  }
  page.table(">>><", std::move(rows));
  add_assumptions(page, benchmark.assumptions);
  return page.text();
}

std::string to_text(const Inspection& inspection, TextStyle style) {
  Page page(style);
  std::vector<std::string> opsets;
  std::vector<std::string> weights;
  std::vector<std::string> operators;
  int64_t nodes = 0;
  opsets.reserve(inspection.opsets.size());
  weights.reserve(inspection.weight_bytes.size());
  for (const auto& [domain, version] : inspection.opsets)
    opsets.push_back(fmt::format("{} {}", domain.empty() ? "opset" : domain, version));
  for (const auto& [type, bytes] : inspection.weight_bytes) weights.push_back(format_bytes(double(bytes)) + " " + type);
  for (const auto& [op, count] : inspection.operators) {
    operators.push_back(fmt::format("{} {}", op, count));
    nodes += count;
  }
  page.line({{inspection.model, Tone::heading}, {fmt::format("  {} nodes, {}", nodes, joined(opsets))}});
  add_values(page, "Inputs", inspection.inputs, inspection);
  add_values(page, "Outputs", inspection.outputs, inspection);
  page.paragraph({"Weights      ", Tone::heading}, weights.empty() ? "none" : joined(weights));
  page.paragraph({"Operators    ", Tone::heading}, joined(operators));
  page.paragraph({"Unsupported  ", Tone::heading},
                 inspection.unsupported.empty() ? "none" : joined(inspection.unsupported),
                 inspection.unsupported.empty() ? Tone::plain : Tone::bad);
  return page.text();
}

}  // namespace pdiff
