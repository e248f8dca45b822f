#pragma once

#include <string>
#include <unordered_map>

#include "runtime/graph/graph.h"

namespace pdiff {

using ElementTypes = std::unordered_map<std::string, DType>;

/// The declared element type of each tensor of a graph, without needing shapes. It is undefined behind an unsupported
/// operator. For a subgraph, `outer` holds the types of the enclosing graph, and the result includes those that it
/// reads.
ElementTypes infer_element_types(const Graph& graph);
ElementTypes infer_element_types(const Graph& subgraph, const Node& owner, const ElementTypes& outer);

}  // namespace pdiff
