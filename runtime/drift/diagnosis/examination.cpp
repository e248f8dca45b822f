#include "runtime/drift/diagnosis/examination.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace pdiff::diagnosis {

double peak_of(const kernels::ValueSummary& values) {
  return values.min <= values.max ? std::max(-values.min, values.max) : 0;
}

std::string figure(double value) {
  const double magnitude = std::abs(value);
  return magnitude >= 100 && magnitude < 1e6 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

Examination::Examination(const Model& reference, const Variant& variant, const Samples& samples,
                         const Symptoms& symptoms, const Progress& progress)
    : reference_(reference),
      variant_(variant),
      samples_(samples),
      symptoms_(symptoms),
      progress_(progress),
      graph_(reference, variant),
      masks_(variant.emulated->graph) {}

const Observation& Examination::observe(int64_t sample, std::string_view tensor, Visitor visit) {
  return tap(sample, graph_.partner(tensor), tensor, std::move(visit));
}

const Observation& Examination::observe_own(int64_t sample, std::string_view tensor, Visitor visit) {
  return tap(sample, {}, tensor, std::move(visit));
}

const Observation& Examination::tap(int64_t sample, std::string_view partner, std::string_view tensor, Visitor visit) {
  Observation& observation = observations_.emplace_back(Observation{.tensor = tensor, .paired = !partner.empty()});
  if (!graph_.is_float(tensor)) return observation;
  const auto see = [&observation, visit = std::move(visit)](const Stretch& stretch) {
    observation.shape = stretch.shape;
    observation.drift.merge(kernels::measure_drift(stretch.reference, stretch.own));
    if (visit) visit(stretch);
  };
  taps_[sample].push_back({std::string(partner), std::string(tensor), see});
  return observation;
}

void Examination::carry_out() {
  while (!taps_.empty() || !continuations_.empty()) {
    for (const auto& [index, taps] : std::exchange(taps_, {})) {
      const Sample sample = samples_.get(index);
      sample_names_[index] = sample.name;
      probe(reference_, variant_, sample, taps, progress_);
    }
    for (const auto& continuation : std::exchange(continuations_, {})) continuation();
  }
}

const std::string& Examination::sample_name(int64_t sample) {
  if (!sample_names_.contains(sample)) sample_names_[sample] = samples_.get(sample).name;
  return sample_names_[sample];
}

Suspicion& Examination::report(FindingKind kind, std::string_view tensor, int64_t sample, std::string evidence,
                               const Grid& grid) {
  Finding finding{.kind = kind,
                  .tensor = std::string(graph_.name_in_file(tensor)),
                  .evidence = std::move(evidence),
                  .sample = sample,
                  .sample_name = sample_name(sample)};
  if (const Node* node = graph_.maker(tensor)) {
    finding.node = node->label();
    finding.op = node->op;
    finding.scope = node->scope;
    const Policy& policy = variant_.policy;
    const Node* cast =
        policy.emulates() && !policy.keep_casts && !grid.is_quantizer ? graph_.cast_before(*node) : nullptr;
    if (cast != nullptr) finding.overridden_cast = cast->label();
  } else {
    finding.node = finding.tensor;
    finding.op = graph_.stored(tensor) != nullptr ? "initializer" : "input";
  }
  if (!variant_.policy.emulates()) finding.cure = {.on_reference = true, .precision = grid.name};
  return suspicions_.emplace_back(Suspicion{.finding = std::move(finding)});
}

bool Examination::has_findings() const {
  return std::any_of(suspicions_.begin(), suspicions_.end(), [](const Suspicion& s) { return !s.is_note; });
}

}  // namespace pdiff::diagnosis
