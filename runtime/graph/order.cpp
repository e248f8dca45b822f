#include "runtime/graph/order.h"

#include <unordered_map>
#include <utility>

#include "runtime/graph/error.h"

namespace pdiff {
namespace {

constexpr int64_t kNoNode = -1;

/// For each node, the nodes whose outputs it reads.
std::vector<std::vector<int64_t>> find_dependencies(const Graph& graph, bool nested) {
  std::unordered_map<std::string_view, int64_t> producers;
  producers.reserve(graph.nodes.size() + graph.initializers.size());
  for (const auto& entry : graph.initializers) producers.emplace(entry.first, kNoNode);
  for (const ValueInfo& input : graph.inputs) {
    require(producers.emplace(input.name, kNoNode).second, "input '{}' is declared twice", input.name);
  }
  for (int64_t i = 0; i < std::ssize(graph.nodes); ++i) {
    const Node& node = graph.nodes[i];
    for (const std::string& output : node.outputs) {
      require(output.empty() || producers.emplace(output, i).second, "node '{}' ({}): '{}' is defined twice",
              node.label(), node.op, output);
    }
  }
  for (const ValueInfo& output : graph.outputs) {
    require(nested || producers.contains(output.name), "nothing computes the output '{}'", output.name);
  }
  std::vector<std::vector<int64_t>> dependencies(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    for (const std::string& name : names_read_by(node)) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) {
        require(nested, "node '{}' ({}): it reads '{}', which nothing defines", node.label(), node.op, name);
      } else if (producer->second != kNoNode) {
        dependencies[i].push_back(producer->second);
      }
    }
  }
  return dependencies;
}

}  // namespace

void sort_nodes(Graph& graph, bool nested) {
  enum class Mark : char { waiting, open, placed };
  const auto dependencies = find_dependencies(graph, nested);
  std::vector<Mark> marks(graph.nodes.size(), Mark::waiting);
  std::vector<int64_t> order;
  std::vector<std::pair<int64_t, size_t>> stack;  // a node and its next dependency; chains are too deep to recurse
  bool moved = false;
  const auto open = [&](int64_t index) {
    const Node& node = graph.nodes[index];
    require(marks[index] != Mark::open, "node '{}' ({}): it lies on a cycle", node.label(), node.op);
    if (marks[index] == Mark::placed) return;
    marks[index] = Mark::open;
    moved |= !stack.empty();
    stack.emplace_back(index, 0);
  };
  for (int64_t root = 0; root < std::ssize(graph.nodes); ++root) {
    for (open(root); !stack.empty();) {
      auto& [index, next] = stack.back();
      if (next < dependencies[index].size()) {
        open(dependencies[index][next++]);
        continue;
      }
      marks[index] = Mark::placed;
      order.push_back(index);
      stack.pop_back();
    }
  }
  if (!moved) return;
  std::vector<Node> sorted;
  sorted.reserve(order.size());
  for (const int64_t index : order) sorted.push_back(std::move(graph.nodes[index]));
  graph.nodes = std::move(sorted);
}

}  // namespace pdiff
