#include "runtime/drift/compare.h"

#include <algorithm>
#include <utility>

#include "runtime/drift/calibration.h"
#include "runtime/drift/device_report.h"
#include "runtime/drift/device_samples.h"
#include "runtime/drift/diagnosis/diagnose.h"
#include "runtime/drift/own_error.h"
#include "runtime/drift/pairing.h"
#include "runtime/exec/executor.h"
#include "runtime/graph/error.h"
#include "runtime/io/model_file.h"
#include "runtime/precision/description.h"
#include "runtime/precision/vendors/pulsar2_config.h"

namespace pdiff {
namespace {

constexpr int kPlainBits = 32;

double default_min_sqnr(int narrowest_bits) {
  return narrowest_bits >= kPlainBits ? 80 : narrowest_bits >= 16 ? 26 : 14;
}

/// The progress of the part of the work that lies between two shares of it.
Progress part_of(const Progress& whole, double from, double to) {
  return [=](double share) {
    if (whole) whole(from + share * (to - from));
  };
}

void note_unpaired_outputs(const Model& reference, const Model& candidate, std::vector<std::string>& warnings) {
  const std::vector<int> partners = pair_by_name_or_place(reference.graph.outputs, candidate.graph.outputs);
  for (size_t i = 0; i < partners.size(); ++i) {
    if (partners[i] >= 0) continue;
    warnings.push_back(
        fmt::format("{} has no output '{}', so it is not judged", candidate.path, reference.graph.outputs[i].name));
  }
}

/// Finds the outputs whose figures would promise more than they measure.
void check_outputs(const Model& reference, const RunReport& candidate, std::vector<std::string>& warnings) {
  for (const TensorDrift& output : candidate.outputs) {
    const kernels::DriftStatistics& statistics = output.statistics;
    if (const int64_t nans = statistics.reference.nans; nans > 0) {
      require(nans < statistics.count,
              "{}: output '{}' is all NaN as written, so there is nothing to compare; give valid inputs with --inputs "
              "or --range",
              reference.path, output.name);
      warnings.push_back(
          fmt::format("{} of {} values of '{}' are NaN in the reference itself, and its figures leave them out", nans,
                      statistics.count, output.name));
    }
  }
}

}  // namespace

void append(std::vector<std::string>& lines, const std::vector<std::string>& more) {
  for (const std::string& line : more) {
    if (!std::ranges::contains(lines, line)) lines.push_back(line);
  }
}

CompareOptions part_of(CompareOptions options, double from, double to) {
  options.progress = part_of(options.progress, from, to);
  return options;
}

std::vector<Model> load_runnable(const std::vector<std::string>& paths) {
  std::vector<Model> models;
  for (const std::string& path : paths) {
    models.push_back(load_model(path, paths));
    require_supported(models.back());
    check_weights(models.back());
  }
  return models;
}

Lineup line_up(const Model& reference, const Model* candidate, const CompareOptions& options) {
  std::vector<const Model*> models{&reference};
  if (candidate != nullptr) models.push_back(candidate);
  const int reference_bits = narrowest_bits(reference);
  const int candidate_bits = candidate != nullptr ? narrowest_bits(*candidate) : reference_bits;
  const bool narrow_pair = candidate != nullptr && std::min(reference_bits, candidate_bits) < kPlainBits;

  check_device_options(options.device);
  const Policy policy = resolve_policy(options.policy, narrow_pair ? "fp32" : "bf16", models);

  Comparison result{.reference = reference.path, .gate = options.gate};
  std::vector<Variant> variants;
  if (candidate == nullptr || policy.narrowest_bits() < kPlainBits) variants.push_back({&reference, policy});
  if (candidate != nullptr) {
    variants.push_back({candidate, {}});
    if (policy.emulates()) variants.push_back({candidate, policy});
    note_unpaired_outputs(reference, *candidate, result.warnings);
  }
  if (!options.policy.names_a_precision() && policy.emulates()) {
    result.assumptions.emplace_back(candidate != nullptr
                                        ? "both models are plain float32, so --precision bf16 is assumed"
                                        : "no --precision is given, so bf16 is assumed");
  }
  append(result.assumptions, describe(policy));
  append(result.warnings, warnings_about(policy));
  const bool per_layer =
      options.per_layer || (options.policy.pulsar2 && options.policy.pulsar2->per_layer && policy.quantizes());
  require(!options.per_layer || policy.emulates(), "--per-layer needs a precision or a policy to emulate");
  require(candidate == nullptr || options.policy.save_ranges.empty(), "--save-ranges takes one model");
  if (reference_bits < kPlainBits) {
    result.warnings.push_back(fmt::format(
        "the reference {} is itself narrower than float32, and its own error is not measured", reference.path));
  }

  // Pulsar2's table and own errors have a row for each operator, also for those that we fuse.
  const TensorScope scope = (options.policy.pulsar2 || per_layer) && options.tensors == TensorScope::layers
                                ? TensorScope::all
                                : options.tensors;
  const double usual_db = default_min_sqnr(std::min({reference_bits, candidate_bits, policy.narrowest_bits()}));
  result.gate.fit(reference.graph, usual_db);
  return {models, std::move(variants), usual_db, std::move(result), policy, scope, per_layer};
}

void calibrate(Lineup& lineup, const Samples& samples, const CompareOptions& options) {
  const Model& reference = *lineup.models.front();
  for (Variant& variant : lineup.variants) {
    const double from = &variant == &lineup.variants.front() ? 0 : 0.5;
    const double to = &variant == &lineup.variants.back() ? 1 : 0.5;
    append(lineup.heading.assumptions, calibrate(variant.policy, *variant.model, options.policy, reference,
                                                 options.inputs, samples, part_of(options.progress, from, to)));
  }
  prepare(reference, lineup.variants, lineup.scope);
  for (const Variant& variant : lineup.variants) append(lineup.heading.warnings, variant.warnings);
}

Comparison judge(const Lineup& lineup, const Samples& samples, const CompareOptions& options) {
  const Model& reference = *lineup.models.front();
  const std::vector<Variant>& variants = lineup.variants;
  Comparison result = lineup.heading;
  const double compared = lineup.per_layer ? 0.5 : 1;
  Measurements measured = run_and_diagnose(
      reference, variants, samples,
      {lineup.scope, result.gate, lineup.usual_db, options.details, part_of(options.progress, 0, compared)});
  if (lineup.per_layer) {
    add_own_errors(reference, variants, samples, lineup.scope, measured.runs, part_of(options.progress, compared, 1));
  }
  result.reference_seconds = measured.reference_seconds;
  result.runs = std::move(measured.runs);
  result.samples = samples.count;
  result.dims = samples.dims;
  result.assumptions.insert(result.assumptions.end(), samples.assumptions.begin(), samples.assumptions.end());
  result.warnings.insert(result.warnings.end(), samples.warnings.begin(), samples.warnings.end());
  result.warnings.insert(result.warnings.end(), measured.warnings.begin(), measured.warnings.end());
  for (size_t i = 0; i < variants.size(); ++i) {
    const bool as_written = !variants[i].policy.emulates() && narrowest_bits(*variants[i].model) < kPlainBits;
    result.runs[i].precision = as_written ? "as written" : variants[i].policy.name();
  }
  check_outputs(reference, result.runs.back(), result.warnings);
  add_device_report(result, reference, variants.back(), lineup.policy, samples, options);
  result.passed = passes(result.runs.back(), result.gate);
  return result;
}

Comparison compare(const Model& reference, const Model* candidate, const CompareOptions& options) {
  Lineup lineup = line_up(reference, candidate, options);
  const Samples samples = open_job_samples(lineup.models, options.policy, options.inputs);
  const double calibrated = lineup.variants.back().policy.needs_ranges() ? 0.25 : 0;
  calibrate(lineup, samples, part_of(options, 0, calibrated));
  return judge(lineup, samples, part_of(options, calibrated, 1));
}

}  // namespace pdiff
