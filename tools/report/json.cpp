#include "tools/report/json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "kernels/isa.h"
#include "kernels/parallel.h"
#include "runtime/drift/comparison.h"
#include "runtime/drift/inspection.h"
#include "runtime/drift/single_run.h"
#include "tools/report/device.h"
#include "tools/report/json_parts.h"
#include "tools/report/remedy.h"
#include "tools/report/series.h"

namespace pdiff {
namespace {

Json machine() { return {{"isa", kernels::name_of(kernels::active_isa())}, {"threads", kernels::thread_count()}}; }

Json optional_text(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json finding_json(const Finding& finding, const Remedy& remedy) {
  const std::string evidence = evidence_of(finding);
  return {{"kind", name_of(finding.kind)},
          {"node", finding.node},
          {"op", finding.op},
          {"scope", finding.scope},
          {"tensor", finding.tensor},
          {"message", remedy.command.empty() ? evidence : evidence + "; run `" + remedy.command + "`"},
          {"evidence", evidence},
          {"sample", finding.sample},
          {"sample_name", finding.sample_name},
          {"also_at", finding.also_at},
          {"overridden_cast", optional_text(finding.overridden_cast)},
          {"destroys_output", finding.destroys_output},
          {"keep_fp32", finding.cure.keep_fp32},
          {"command", optional_text(remedy.command)},
          {"check_command", optional_text(remedy.check)}};
}

Json run_json(const RunReport& run, const Gate& gate, const Invocation& invocation) {
  const auto convert = [&](const Finding& finding) {
    return finding_json(finding, remedy_for(finding, run, invocation));
  };
  const auto output_json = [&](const TensorDrift& output) {
    Json json = tensor_json(output);
    json["verdict"] = gate.admits(output) ? "pass" : "fail";
    return json;
  };
  return {{"model", run.model},
          {"precision", run.precision},
          {"seconds", run.seconds},
          {"outputs", array_of(run.outputs, output_json)},
          {"findings", array_of(run.findings, convert)},
          {"notes", array_of(run.notes, convert)},
          {"unpaired", run.unpaired},
          {"tensors", array_of(run.tensors, tensor_json)}};
}

Json value_json(const ValueInfo& value) {
  const auto dim_json = [](const Dim& dim) {
    return dim.size ? Json(*dim.size) : dim.name.empty() ? Json() : Json(dim.name);
  };
  return {{"name", value.name},
          {"type", name_of(value.dtype)},
          {"shape", value.dims ? array_of(*value.dims, dim_json) : Json()}};
}

}  // namespace

std::string finish(Json report) {
  report["format_version"] = kReportFormatVersion;
  return report.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json decibels_json(double sqnr) {
  constexpr double kLostDecibels = -999;
  return std::isinf(sqnr) && sqnr > 0 ? Json() : Json(std::max(kLostDecibels, sqnr));
}

Json gate_json(const Gate& gate) {
  const auto bound = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  return {{"min_sqnr_db", bound(gate.min_sqnr_db)},
          {"min_cosine", bound(gate.min_cosine)},
          {"atol", gate.atol},
          {"rtol", gate.rtol},
          {"max_mismatch", gate.max_mismatch}};
}

void add_mismatches(Json& json, const Drift& drift) {
  if (!drift.tolerance) return;
  json.update({{"labels", drift.tolerance->of_labels},
               {"atol", drift.tolerance->atol},
               {"rtol", drift.tolerance->rtol},
               {"max_mismatch", drift.tolerance->max_mismatch},
               {"mismatches", drift.mismatches}});
}

Json tensor_json(const TensorDrift& tensor) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  const kernels::DriftStatistics& statistics = tensor.statistics;
  const auto range = [](const kernels::ValueSummary& values) {
    return values.min <= values.max ? Json{values.min, values.max} : Json();
  };
  const auto error = [&](double value) {
    return statistics.nonfinite_mismatches > 0 ? kLargest : std::min(value, kLargest);
  };
  Json json{{"name", tensor.name},
            {"node", tensor.node},
            {"op", tensor.op},
            {"scope", tensor.scope},
            {"partner", tensor.partner},
            {"shape", tensor.shape},
            {"sqnr_db", decibels_json(statistics.sqnr_db())},
            {"cosine", statistics.cosine()},
            {"mse", error(statistics.mse())},
            {"max_abs_error", error(statistics.max_abs_error)},
            {"range", range(statistics.candidate)},
            {"reference_range", range(statistics.reference)},
            {"count", statistics.count},
            {"nan", statistics.candidate.nans},
            {"infinite", statistics.candidate.infinities},
            {"nonfinite_mismatches", statistics.nonfinite_mismatches},
            {"clipped", tensor.losses.clipped},
            {"flushed", tensor.losses.flushed}};
  add_mismatches(json, tensor);
  if (!tensor.format.empty()) json["format"] = tensor.format;
  if (tensor.scale != 0) json.update({{"scale", tensor.scale}, {"zero_point", tensor.zero_point}});
  if (const auto& own = tensor.own) {
    json["own"] = {{"sqnr_db", decibels_json(own->sqnr_db())},
                   {"cosine", own->cosine()},
                   {"mse", own->nonfinite_mismatches > 0 ? kLargest : std::min(own->mse(), kLargest)}};
  }
  return json;
}

std::string to_json(const Comparison& comparison, const Invocation& invocation) {
  Json report({{"verdict", comparison.passed ? "pass" : "fail"},
               {"gate", gate_json(comparison.gate)},
               {"reference", {{"model", comparison.reference}, {"seconds", comparison.reference_seconds}}},
               {"samples", comparison.samples},
               {"dims", comparison.dims},
               {"machine", machine()},
               {"assumptions", comparison.assumptions},
               {"warnings", comparison.warnings},
               {"device", device_json(comparison)},
               {"runs", array_of(comparison.runs,
                                 [&](const RunReport& run) { return run_json(run, comparison.gate, invocation); })}});
  add_series(report, comparison);
  return finish(std::move(report));
}

std::string to_json(const Benchmark& benchmark) {
  Json operators = Json::array();
  for (const auto& [name, time] : benchmark.operators) {
    operators.push_back({{"op", name}, {"kernels", time.kernels}, {"seconds", time.seconds}});
  }
  return finish({{"seconds", benchmark.seconds},
                 {"fastest_seconds", benchmark.fastest_seconds},
                 {"loading_seconds", benchmark.loading_seconds},
                 {"planning_seconds", benchmark.planning_seconds},
                 {"passes", benchmark.passes},
                 {"precision", benchmark.precision},
                 {"machine", machine()},
                 {"assumptions", benchmark.assumptions},
                 {"operators", operators}});
}

std::string to_json(const Inspection& inspection) {
  const auto edge = [&](const ValueInfo& value) {
    const auto found = inspection.quantization.find(value.name);
    Json json = value_json(value);
    json["quantization"] = found == inspection.quantization.end() ? Json() : edge_json(found->second);
    return json;
  };
  return finish({{"model", inspection.model},
                 {"opsets", inspection.opsets},
                 {"inputs", array_of(inspection.inputs, edge)},
                 {"outputs", array_of(inspection.outputs, edge)},
                 {"operators", inspection.operators},
                 {"weight_bytes", inspection.weight_bytes},
                 {"unsupported", inspection.unsupported}});
}

}  // namespace pdiff
