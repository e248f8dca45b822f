#pragma once

#include <cstdint>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

struct RandomCase {
  Model model;
  std::vector<Tensor> inputs;
};

/// A small graph of the patterns that the executor fuses, folds or turns into views, in odd sizes and combinations.
RandomCase random_case(uint64_t seed);

}  // namespace pdiff
