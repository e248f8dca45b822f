#pragma once

#include <string>
#include <unordered_map>

#include "runtime/graph/graph.h"

namespace pdiff {

using Renames = std::unordered_map<std::string, std::string>;

/// Changes every mention of the tensors, in subgraphs too.
void rename_tensors(Node& node, const Renames& renames);
void rename_tensors(Graph& graph, const Renames& renames);

}  // namespace pdiff
