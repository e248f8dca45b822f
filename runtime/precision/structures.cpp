#include "runtime/precision/structures.h"

#include "runtime/graph/error.h"
#include "runtime/graph/suggest.h"
#include "runtime/precision/stored_tensors.h"

namespace pdiff {

std::vector<std::string> structure_names() { return {"linear"}; }

std::vector<std::vector<size_t>> find_structures(const Graph& graph, const std::string& name) {
  if (name != "linear") fail("unknown pattern '{}'{}", name, suggest(name, structure_names()));
  const StoredTensors stored(graph);
  std::vector<std::vector<size_t>> found;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    if (stored.weight_input(graph.nodes[index])) found.push_back({index});
  }
  return found;
}

}  // namespace pdiff
