#include "runtime/drift/search/trials.h"

#include <cmath>
#include <utility>

#include "runtime/drift/diagnosis/symptoms.h"
#include "runtime/drift/piece_queue.h"
#include "runtime/graph/error.h"
#include "runtime/precision/emulation.h"
#include "runtime/precision/policy_file.h"

namespace pdiff::searching {

Trials::Trials(const Space& space, Exam& exam) : space_(space), exam_(exam) {
  // Smoothing changes weights under their names, and a file's own narrow types are not float32 at a cut.
  if (!space.policy_of(space.untouched()).smoothing && narrowest_bits(space.model()) == bits_of(DType::f32)) {
    cache_ = PrefixCache(space.model().graph, space.work(), std::ssize(exam.samples));
  }
}

Signature Trials::key_of(const Policy& policy) {
  if (!setting_) {
    Signature setting = fingerprint(space_.model().graph);
    if (policy.ranges) setting = combine(setting, signature_of(ranges_to_json(*policy.ranges)));
    for (size_t sample = 0; sample < exam_.samples.size(); ++sample) {
      for (const Tensor& input : exam_.samples[sample].inputs) setting = combine(setting, fingerprint(input));
      for (const Tensor& output : exam_.expected[sample]) setting = combine(setting, fingerprint(output));
    }
    for (const auto& [name, tolerance] : exam_.gate.tolerances()) {
      setting = combine(setting, signature_of(fmt::format("{} {} {} {}", name, tolerance.atol, tolerance.rtol,
                                                          tolerance.max_mismatch)));
    }
    setting_ = setting;
  }
  return combine(*setting_, signature_of(fmt::format("{} {} {} {} {}", exam_.gate.min_sqnr_db.value_or(NAN),
                                                     exam_.gate.min_cosine.value_or(NAN), exam_.guards_parts,
                                                     policy.name(), policy_to_json(policy))));
}

const Score& Trials::score(const Plan& plan) {
  if (const auto known = scores_.find(plan); known != scores_.end()) return known->second;
  const Policy policy = space_.policy_of(plan);
  const Signature key = exam_.journal->is_kept() ? key_of(policy) : 0;
  ++exam_.trials;
  if (const std::optional<Score> kept = exam_.journal->find(key)) {
    ++exam_.resumed_trials;
    return scores_[plan] = *kept;
  }
  const Score fresh = run(policy);
  exam_.journal->add(key, fresh);
  return scores_[plan] = fresh;
}

Score Trials::run(const Policy& policy) {
  const PrefixCache::Remainder remainder = cache_.cut(emulate(space_.model(), policy));
  Executor executor(remainder.model);
  std::vector<std::vector<Tensor>> outputs;
  std::vector<Drift> drift(space_.model().graph.outputs.size());
  diagnosis::Symptoms symptoms;
  for (size_t sample = 0; sample < exam_.samples.size(); ++sample) {
    std::vector<Tensor> inputs = exam_.samples[sample].inputs;
    cache_.add_inputs(remainder, sample, inputs);
    for (executor.start(std::move(inputs)); !executor.finished(); exam_.heartbeat()) executor.advance();
    std::vector<Tensor>& own = outputs.emplace_back(executor.take_outputs());
    std::vector<OutputPair> pairs;
    for (size_t i = 0; i < drift.size(); ++i) {
      const Tensor& expected = exam_.expected[sample][i];
      const Tensor actual = std::exchange(own[i], {});
      const std::string& name = space_.model().graph.outputs[i].name;
      // Where values decide a shape, another shape is a total loss.
      if (!same_but_for_ones(expected.shape(), actual.shape())) {
        drift[i].merge(exam_.gate.total_loss(name, 1));
        continue;
      }
      pairs.push_back({exam_.gate.measure(name, expected, actual), name, expected, actual});
      drift[i].merge(pairs.back());
    }
    if (exam_.guards_parts) symptoms.add(int64_t(sample), executor, pairs);
  }
  cache_.keep(remainder, outputs);
  return score_of(drift, exam_.gate, !symptoms.ruins().empty());
}

}  // namespace pdiff::searching
