#pragma once

#include <string>
#include <vector>

#include "runtime/drift/search/trials.h"

namespace pdiff::searching {

/// Nodes, and the error that leaving them narrow adds.
struct Suspect {
  Group group;
  std::string name;  // empty to go by its nodes
  double noise = 0;  // energy, over the signal's
  double load = 0;   // as in Score

  /// From the scores with the group narrow and wide.
  static Suspect between(Group group, const Score& narrow, const Score& wide);
};

struct Narrowed {
  Plan plan;
  std::vector<Suspect> suspects;  // among the nodes that the start left narrow
};

/// Widens `start` until it passes by `margin_db`, then takes back what it does not need, in about `budget` trials.
/// If nothing passes, the plan is the best that was tried.
Narrowed narrow(Trials& trials, const Plan& start, double margin_db, int64_t budget);

}  // namespace pdiff::searching
