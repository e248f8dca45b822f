#pragma once

#include "runtime/graph/graph.h"

namespace pdiff {

/// Moves each node that stands too late to just before its first reader, and leaves a sorted graph as it is.
/// Throws for a cycle or a name defined twice. An undefined name is an error too, unless the graph is `nested`.
void sort_nodes(Graph& graph, bool nested = false);

}  // namespace pdiff
