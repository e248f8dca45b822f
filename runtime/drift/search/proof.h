#pragma once

#include <cstdint>
#include <vector>

#include "runtime/drift/diagnosis/diagnose.h"
#include "runtime/drift/search/score.h"

namespace pdiff::searching {

/// A full run on all samples, as the comparison makes it.
struct Proof {
  Score all;
  bool passed = false;  // on all samples, and on the held-out ones alone
  bool destroys_output = false;
  int64_t held_out = 0;
  Score unseen;  // if any are held out
  int64_t worst_unseen = 0;
  double shortfall_db = 0;
  std::vector<Finding> overflows;
  std::vector<std::string> warnings;
};

Proof prove(const Model& reference, Variant variant, const Samples& samples, const std::vector<int64_t>& searched,
            const DiagnosisOptions& options);

/// The indices of the samples to search on: the largest, which comes first, and others spread evenly. They are at most
/// half of several, and few, as every trial runs them and they stay in memory.
std::vector<int64_t> choose_searched(const Samples& samples);

}  // namespace pdiff::searching
