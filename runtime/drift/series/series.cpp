#include "runtime/drift/series/series.h"

#include <algorithm>
#include <limits>

namespace pdiff {

std::pair<bool, double> standing_of(const Series::Run& run) {
  double sqnr_db = std::numeric_limits<double>::infinity();
  for (const Series::Output& output : run.outputs) sqnr_db = std::min(sqnr_db, output.statistics.sqnr_db());
  return {run.passed, sqnr_db};
}

}  // namespace pdiff
