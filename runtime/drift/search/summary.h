#pragma once

#include <vector>

#include "runtime/drift/search/narrowing.h"

namespace pdiff::searching {

/// Fills in the report's policy, node lists, cost, ranking and curve.
void summarize(const Trials& trials, const Plan& answer, const std::vector<Suspect>& suspects, SearchReport& report);

}  // namespace pdiff::searching
