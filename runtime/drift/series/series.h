#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "runtime/drift/finding.h"
#include "runtime/drift/gate.h"

namespace pdiff {

/// Drift against the size of an axis, or against the step of a loop.
struct Series {
  struct Output : Drift {
    std::string name;
    /// The run's standard deviation over the reference's. Only steps have it.
    double std_ratio = 1;
    bool is_state = false;  // an input after its Euler update
  };

  struct Run {
    std::vector<Output> outputs;
    std::vector<Finding> findings;
    bool passed = false;
  };

  struct Point {
    int64_t at = 0;         // the size, or the step from 1
    std::vector<Run> runs;  // as in the comparison
  };

  std::string axis;  // empty for steps
  std::vector<Point> points;
  /// The point that the rest of the comparison describes: the candidate's worst.
  size_t detailed = 0;
};

/// A key that is least where a run is worst.
std::pair<bool, double> standing_of(const Series::Run& run);

}  // namespace pdiff
