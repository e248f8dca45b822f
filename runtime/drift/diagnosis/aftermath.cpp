#include "runtime/drift/diagnosis/aftermath.h"

#include <algorithm>
#include <cmath>

namespace pdiff::diagnosis {
namespace {

constexpr size_t kMostSteps = 12;  // a decomposed norm or activation, and a little more

bool is_spoiled(const Observation& observation) {
  const kernels::DriftStatistics& drift = observation.drift;
  if (!observation.paired || !observation.seen() || drift.nonfinite_mismatches > 0) return true;
  // Rounding alone errs by a small share of the largest value, which may be far above the usual one.
  const double usual = std::sqrt(drift.reference_energy / double(drift.count));
  return drift.max_abs_error > std::max(usual / 4, peak_of(drift.reference) / 16);
}

}  // namespace

Aftermath::Aftermath(Examination& examination, int64_t sample, std::string_view tensor) : graph_(examination.graph()) {
  steps_.push_back({&examination.observe(sample, graph_.after_rounding(tensor))});
  for (size_t index = 0; index < steps_.size(); ++index) {
    const std::string_view source = graph_.before_rounding(steps_[index].observation->tensor);
    steps_[index].is_open = graph_.flow().is_output(source) || graph_.flow().is_output(graph_.after_rounding(source));
    for (const Dataflow::Use& use : graph_.readers(source)) {
      const std::string_view result = graph_.after_rounding(use.node->outputs.front());
      const auto known =
          std::ranges::find_if(steps_, [&](const Step& step) { return step.observation->tensor == result; });
      const size_t next = known - steps_.begin();
      if (known == steps_.end() && (steps_.size() == kMostSteps || !graph_.is_float(result))) {
        steps_[index].is_open |= graph_.is_float(result);
        continue;
      }
      if (known == steps_.end()) steps_.push_back({&examination.observe(sample, result)});
      steps_[index].next.push_back(next);
    }
  }
}

const Observation* Aftermath::find(std::string_view tensor) const {
  for (const Step& step : steps_) {
    if (graph_.before_rounding(step.observation->tensor) == graph_.before_rounding(tensor)) return step.observation;
  }
  return nullptr;
}

bool Aftermath::lasts() const {
  // A tensor may look sound while its small values are wrong, as 1 / rms does, so it takes two in a row to end a path.
  const auto ends_here = [&](const Step& step) {
    return !is_spoiled(*step.observation) &&
           std::ranges::none_of(step.next, [&](size_t next) { return is_spoiled(*steps_[next].observation); });
  };
  std::vector<bool> reached(steps_.size());
  for (std::vector<size_t> pending{0}; !pending.empty();) {
    const size_t index = pending.back();
    pending.pop_back();
    const Step& step = steps_[index];
    if (reached[index] || (index > 0 && ends_here(step))) continue;
    reached[index] = true;
    if (step.is_open && is_spoiled(*step.observation)) return true;
    // Damage that has become finite is real, though a later sum may dilute it.
    const Observation& seen = *step.observation;
    if (index > 0 && seen.paired && seen.seen() && seen.drift.nonfinite_mismatches == 0 && is_spoiled(seen))
      return true;
    pending.insert(pending.end(), step.next.begin(), step.next.end());
  }
  return false;
}

void Aftermath::prescribe(const std::function<bool(double magnitude)>& fits, Suspicion& suspicion) const {
  constexpr size_t kLargestIsland = 64;
  const auto misfits = [&](std::string_view tensor) {
    const Observation* seen = find(tensor);
    return seen != nullptr && !fits(peak_of(seen->drift.reference));
  };
  // A mean of squares may fit on this sample, but only its root is safe.
  const auto is_squared = [&](const Node& node) {
    const std::vector<Dataflow::Use> readers = graph_.readers(node.outputs.front());
    return node.op.starts_with("Reduce") || (readers.size() == 1 && readers[0].node->is("Sqrt"));
  };
  std::vector<const Node*>& island = suspicion.island;
  if (const Node* maker = graph_.maker(origin().tensor)) island.push_back(maker);
  for (std::vector wide{graph_.before_rounding(origin().tensor)}; !wide.empty() && island.size() < kLargestIsland;) {
    const std::string_view tensor = wide.back();
    wide.pop_back();
    if (graph_.is_output(tensor) && misfits(tensor)) {
      island.clear();
      suspicion.finding.cure.precision = "bf16";
      return;
    }
    for (const Dataflow::Use& use : graph_.readers(tensor)) {
      if (std::ranges::contains(island, use.node)) continue;
      island.push_back(use.node);
      if (is_squared(*use.node) || misfits(use.node->outputs.front())) wide.push_back(use.node->outputs.front());
    }
  }
}

}  // namespace pdiff::diagnosis
