#include "runtime/drift/diagnosis/examination.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/passes/angle_sites.h"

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
      score_terms_(find_score_terms(variant.emulated->graph)) {}

const std::vector<MaskConstant>& Examination::masks() {
  if (masks_) return *masks_;
  masks_ = score_terms_.empty() ? std::vector<MaskConstant>() : find_mask_constants(variant_.model->graph);
  for (const MaskConstant& mask : *masks_) {
    mask_of_.emplace(graph_.name_in_file(mask.tensor), &mask);
    for (const std::string& carrier : mask.carriers) mask_of_.emplace(graph_.name_in_file(carrier), &mask);
    for (const Node* node : graph_.chain_behind(mask.tensor).nodes) {
      for (const std::string& input : node->inputs) mask_of_.emplace(graph_.name_in_file(input), &mask);
    }
  }
  return *masks_;
}

const MaskConstant* Examination::mask_in(std::string_view tensor) {
  if (!feeds_softmax(graph_.before_rounding(tensor)) || masks().empty()) return nullptr;
  const auto found = mask_of_.find(graph_.name_in_file(tensor));
  return found != mask_of_.end() ? found->second : nullptr;
}

bool Examination::can_bake(const Node& node) {
  if (!bakeable_) {
    bakeable_.emplace();
    for (const AngleSite& site : find_angle_sites(patient().graph)) {
      if (site.kind == AngleSite::Kind::bakeable) bakeable_->insert(patient().graph.nodes[site.node].outputs[0]);
      if (site.kind != AngleSite::Kind::unproved) continue;
      bakeable_->clear();
      break;
    }
  }
  const std::string& output = node.outputs[0];
  return bakeable_->contains(&patient() == variant_.model ? graph_.name_in_file(output) : graph_.partner(output));
}

bool Examination::can_clamp_masks() {
  if (!can_clamp_masks_) {
    const std::vector<MaskConstant> found =
        &patient() == variant_.model ? masks() : find_mask_constants(patient().graph);
    can_clamp_masks_ =
        !found.empty() && std::ranges::all_of(found, [](const auto& mask) { return mask.obstacle.empty(); });
  }
  return *can_clamp_masks_;
}

const Observation& Examination::observe(int64_t sample, std::string_view tensor, Visitor visit) {
  return tap(sample, graph_.partner(tensor), tensor, std::move(visit));
}

const Observation& Examination::observe_own(int64_t sample, std::string_view tensor, Visitor visit) {
  return tap(sample, {}, tensor, std::move(visit));
}

const Observation& Examination::tap(int64_t sample, std::string_view partner, std::string_view tensor, Visitor visit) {
  const Observation*& plain = plain_observations_[{sample, partner, tensor}];
  if (!visit && plain != nullptr) return *plain;
  Observation& observation = observations_.emplace_back(Observation{.tensor = tensor, .paired = !partner.empty()});
  plain = &observation;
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
  finding.cure.format = grid.name;
  return suspicions_.emplace_back(Suspicion{.finding = std::move(finding)});
}

bool Examination::has_findings() const {
  return std::ranges::any_of(suspicions_, [](const Suspicion& s) { return !s.is_note && !s.is_consequence; });
}

}  // namespace pdiff::diagnosis
