#pragma once

#include <functional>
#include <map>
#include <vector>

#include "runtime/drift/search/journal.h"
#include "runtime/drift/search/prefix_cache.h"
#include "runtime/drift/search/space.h"

namespace pdiff::searching {

/// What all trials of a search are judged by.
struct Exam {
  Gate gate;
  std::vector<Sample> samples;
  std::vector<std::vector<Tensor>> expected;  // the reference's outputs, by sample
  /// A finding has destroyed a part of an output, so a trial must also leave every part whole.
  bool guards_parts = false;
  Journal* journal = nullptr;
  /// Called often. It may throw to stop the work.
  std::function<void()> heartbeat;
  int64_t trials = 0;
  int64_t resumed_trials = 0;
};

/// Scores the plans of one space, each once.
class Trials {
 public:
  Trials(const Space& space, Exam& exam);

  const Space& space() const { return space_; }
  const Score& score(const Plan& plan);
  /// For a score that is known already.
  void record(const Plan& plan, const Score& score) { scores_[plan] = score; }
  const std::map<Plan, Score>& scores() const { return scores_; }

 private:
  Score run(const Policy& policy);
  Signature key_of(const Policy& policy);

  const Space& space_;
  Exam& exam_;
  PrefixCache cache_;
  std::optional<Signature> setting_;  // of all that the trials share
  std::map<Plan, Score> scores_;
};

}  // namespace pdiff::searching
