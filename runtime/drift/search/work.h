#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff::searching {

/// What a graph does on inputs of some shapes, before any fusion.
struct Work {
  struct OfNode {
    double flops = 0;
    double values = 0;  // floats read and written; none for a view
  };

  std::vector<OfNode> nodes;
  OfNode total;
  std::unordered_map<std::string, int64_t> sizes;  // of the float32 tensors that nodes make
};

/// Computes only what shapes depend on.
Work count_work(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace pdiff::searching
