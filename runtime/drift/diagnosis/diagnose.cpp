#include "runtime/drift/diagnosis/diagnose.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "runtime/drift/diagnosis/cures.h"
#include "runtime/drift/diagnosis/details.h"
#include "runtime/drift/diagnosis/drift_start.h"
#include "runtime/drift/diagnosis/faults.h"
#include "runtime/drift/shared_job.h"

namespace pdiff {
namespace {

using namespace diagnosis;

void examine(Examination& examination, const RunReport& run, const DiagnosisOptions& options) {
  const bool misses_gate = !outputs_pass(run, options.gate);
  const double needed_db = misses_gate ? options.gate.min_sqnr_db.value_or(0) : 0;
  const auto examine_to = [&](Depth depth) {
    examine_angles(examination, depth, needed_db);
    examine_mask_constants(examination, depth);
    examine_underflow(examination, depth);
    examine_clipping(examination, depth, needed_db);
    examine_quantized_channels(examination, depth, needed_db);
    examination.carry_out();
  };
  examine_overflow(examination);
  examine_score_ranges(examination);
  examine_collapsed_outputs(examination);
  examine_to(Depth::pointed);

  const bool drifts =
      misses_gate || least_sqnr_db({run.outputs.begin(), run.outputs.end()}) < options.usual_min_sqnr_db;
  if (examination.has_findings() || (!drifts && examination.symptoms().ruins().empty())) return;
  examine_cancellation(examination, needed_db);
  if (drifts) examine_amplification(examination, needed_db);
  examine_to(Depth::thorough);
}

/// The same fault in many layers becomes one: the most harmful or else the first, with a cure for them all.
std::vector<Suspicion> fold(const Examination& examination) {
  std::vector<const Suspicion*> ranked;
  const auto& suspicions = examination.suspicions();
  const bool has_cause = examination.has_findings();
  ranked.reserve(suspicions.size());
  for (const Suspicion& suspicion : suspicions) ranked.push_back(&suspicion);
  std::unordered_map<std::string_view, size_t> places;  // inputs and stored tensors come first
  if (ranked.size() > 1) {
    for (const Node& node : examination.graph().nodes()) places.emplace(node.label(), places.size() + 1);
  }
  const auto rank = [&](const Suspicion* s) {
    return std::tuple(s->is_consequence, -s->finding.harm, places[s->finding.node]);
  };
  std::ranges::stable_sort(ranked, [&](const Suspicion* a, const Suspicion* b) { return rank(a) < rank(b); });

  std::vector<Suspicion> folded;
  std::map<std::tuple<bool, FindingKind, Cure::Rewrite, std::string>, size_t> like;
  for (const Suspicion* suspicion : ranked) {
    const Finding& finding = suspicion->finding;
    const std::tuple key(suspicion->is_note, finding.kind, finding.cure.rewrite, finding.cure.precision);
    // A consequence is not reported, but it may outlive the cure of its cause, so it joins a cure of its kind.
    if (suspicion->is_consequence && has_cause && !like.contains(key)) continue;
    const auto [first, is_new] = like.try_emplace(key, folded.size());
    if (is_new) {
      folded.push_back(*suspicion);
      continue;
    }
    Suspicion& into = folded[first->second];
    into.island.insert(into.island.end(), suspicion->island.begin(), suspicion->island.end());
    into.finding.also_at.push_back(finding.node);
    into.finding.also_at.insert(into.finding.also_at.end(), finding.also_at.begin(), finding.also_at.end());
    into.finding.destroys_output |= finding.destroys_output;
    into.finding.cure.max_length = std::max(into.finding.cure.max_length, finding.cure.max_length);
  }
  for (Suspicion& suspicion : folded) {
    std::unordered_set<std::string> listed{suspicion.finding.node};
    std::erase_if(suspicion.finding.also_at, [&](const std::string& node) { return !listed.insert(node).second; });
  }
  return folded;
}

void diagnose(const Model& reference, const Variant& variant, const Samples& samples, const Symptoms& symptoms,
              const DiagnosisOptions& options, RunReport& run) {
  Examination examination(reference, variant, samples, symptoms, options.progress);
  examine(examination, run, options);
  for (Suspicion& suspicion : fold(examination)) {
    name_island(examination, suspicion.island, suspicion.finding.cure);
    (suspicion.is_note ? run.notes : run.findings).push_back(std::move(suspicion.finding));
  }
  std::erase_if(run.notes, [&](const Finding& note) {
    return std::ranges::any_of(run.findings, [&](const Finding& f) { return f.kind == note.kind; });
  });
  if (options.details) run.details = collect_details(examination, run);
  // Values that are lost outright explain a ruined part of an output.
  if (!symptoms.ruins().empty() && !run.findings.empty() && run.findings[0].harm > 1) {
    run.findings[0].destroys_output = true;
  }
}

/// Making a sample takes time, and the one to examine is often the last or the only one.
Samples remembering_the_last(const Samples& samples) {
  Samples result = samples;
  result.get = [&samples, last = std::make_shared<std::pair<int64_t, Sample>>(-1, Sample{})](int64_t index) {
    if (last->first != index) {
      *last = {-1, {}};
      *last = {index, samples.get(index)};
    }
    return last->second;
  };
  return result;
}

}  // namespace

Measurements run_and_diagnose(const Model& reference, std::vector<Variant> variants, const Samples& samples,
                              const DiagnosisOptions& options) {
  prepare(reference, variants, options.tensors);
  const Samples remembered = remembering_the_last(samples);
  std::vector<Symptoms> symptoms(variants.size());
  for (size_t i = 0; i < variants.size(); ++i) {
    Variant& variant = variants[i];
    variant.gate = options.gate;
    if (!variant.partners && variant.model != &reference) {
      variant.partners = std::make_shared<Partners>(pair_tensors(reference.graph, variant.model->graph));
    }
    variant.after_sample = [&seen = symptoms[i], callers = variant.after_sample](
                               int64_t sample, const Executor& run, const std::vector<OutputPair>& outputs) {
      seen.add(sample, run, outputs);
      if (callers) callers(sample, run, outputs);
    };
  }
  Measurements measured = SharedJob::run(reference, variants, remembered, options.tensors, options.progress, symptoms);
  if (SharedJob::discards_report()) return measured;
  for (size_t i = 0; i < variants.size(); ++i) {
    diagnose(reference, variants[i], remembered, symptoms[i], options, measured.runs[i]);
    measured.runs[i].drift_start = find_drift_start(reference.graph, measured.runs[i], options.gate);
  }
  return measured;
}

}  // namespace pdiff
