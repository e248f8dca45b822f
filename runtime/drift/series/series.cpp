#include "runtime/drift/series/series.h"

namespace pdiff {

std::pair<bool, double> standing_of(const Series::Run& run) {
  return {run.passed, least_sqnr_db({run.outputs.begin(), run.outputs.end()})};
}

}  // namespace pdiff
