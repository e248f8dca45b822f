#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/drift/compare.h"

namespace pdiff {

struct SweepOptions {
  std::string axis;
  std::vector<int64_t> sizes;
};

/// Compares at each size of a free axis. The result is the comparison at the worst size, with all in its `series`.
Comparison sweep(const Model& reference, const Model* candidate, const CompareOptions& options,
                 const SweepOptions& along);

}  // namespace pdiff
