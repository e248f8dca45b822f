#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "runtime/graph/graph.h"

namespace pdiff {

/// Whether the node is one of these standard operators.
inline bool is_any(const Node& node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && std::ranges::contains(ops, node.op);
}

inline bool has_subgraphs(const Node& node) {
  return std::ranges::any_of(
      node.attributes, [](const Attribute& attribute) { return std::holds_alternative<Subgraph>(attribute.value); });
}

}  // namespace pdiff
