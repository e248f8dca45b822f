#pragma once

#include <vector>

#include "runtime/drift/comparison.h"

namespace pdiff::searching {

/// How a trial's worst output fares.
struct Score {
  double sqnr_db = 0;
  double cosine = 0;
  /// How far its error lies above what the gate allows. At most 0 if it passes; always finite.
  double excess_db = 0;

  /// Its error energy over the allowed one. The shares of independent roundings add up.
  double load() const;
};

/// `ruined` says that a part of an output is destroyed, which no SQNR makes up for.
Score score_of(const std::vector<Drift>& outputs, const Gate& gate, bool ruined);
Score score_of(const RunReport& run, const Gate& gate);

}  // namespace pdiff::searching
