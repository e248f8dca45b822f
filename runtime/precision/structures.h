#pragma once

#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

/// "linear" is a MatMul, Gemm or Conv with a stored weight.
std::vector<std::string> structure_names();

/// The indices of the nodes of each occurrence, written out or as one operator. Throws for an unknown name.
std::vector<std::vector<size_t>> find_structures(const Graph& graph, const std::string& name);

}  // namespace pdiff
