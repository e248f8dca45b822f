#include "runtime/precision/structures.h"

#include "runtime/graph/error.h"
#include "runtime/graph/suggest.h"
#include "runtime/passes/patterns.h"
#include "runtime/precision/stored_tensors.h"

namespace pdiff {

std::vector<std::string> structure_names() {
  return {"rmsnorm", "layernorm", "softmax", "rope", "activation", "attention", "linear"};
}

std::vector<std::vector<size_t>> find_structures(const Graph& graph, const std::string& name) {
  std::vector<std::vector<size_t>> found;
  if (const auto kind = pattern_named(name)) {
    for (PatternMatch& match : find_patterns(graph, *kind)) found.push_back(std::move(match.nodes));
    return found;
  }
  if (name != "linear") fail("unknown pattern '{}'{}", name, suggest(name, structure_names()));
  const StoredTensors stored(graph);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    if (stored.weight_input(graph.nodes[index])) found.push_back({index});
  }
  return found;
}

}  // namespace pdiff
