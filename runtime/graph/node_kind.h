#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "runtime/graph/graph.h"

namespace pdiff {

/// Whether the node is one of these standard operators.
inline bool is_any(const Node& node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && std::find(ops.begin(), ops.end(), node.op) != ops.end();
}

inline bool has_subgraphs(const Node& node) {
  return std::any_of(node.attributes.begin(), node.attributes.end(),
                     [](const Attribute& attribute) { return std::holds_alternative<Subgraph>(attribute.value); });
}

}  // namespace pdiff
