#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

/// Who reads and who makes each tensor of a graph and its subgraphs, which must outlive this.
class Dataflow {
 public:
  struct Use {
    const Node* node;
    size_t slot;
  };

  explicit Dataflow(const Graph& graph);

  std::span<const Use> uses(std::string_view name) const;
  const Node* producer(std::string_view name) const;
  bool is_output(std::string_view name) const;

  /// An axis's size where a weight or a declaration fixes it. A negative axis counts from the end.
  std::optional<int64_t> size_of_axis(std::string_view name, int64_t axis) const;
  /// The values of a small constant, or none.
  std::vector<double> constant(std::string_view name) const;

 private:
  struct Entry {
    std::vector<Use> uses;
    const Node* producer = nullptr;
    const Weight* weight = nullptr;
    const ValueInfo* declared = nullptr;
    bool is_output = false;
  };

  void add(const Graph& graph);
  const Entry& entry(std::string_view name) const;
  /// The entry behind any of these operators, which hand on their first input.
  const Entry& behind(std::string_view name, std::initializer_list<std::string_view> ops) const;

  std::unordered_map<std::string_view, Entry> entries_;
};

/// In any domain.
bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops);

/// Empty where the node has no such input.
std::string_view input_at(const Node& node, size_t slot);

}  // namespace pdiff
