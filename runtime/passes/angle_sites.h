#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

/// A Sin or Cos, and what bake_rope would make of it.
struct AngleSite {
  enum class Kind {
    bakeable,  // its angle depends only on integer positions and constants
    unproved,  // it rotates like RoPE, but its angle is not provably such; bake_rope refuses the model
    other,     // timestep features, Snake and the like, which bake_rope leaves alone
  };

  size_t node = 0;  // in the graph's nodes
  Kind kind = Kind::other;
  std::string reason;  // why it is not bakeable, as a clause: "its angle depends on the float input 'img_ids'"
  /// The float nodes that form the angle, and the site itself, ascending: what to keep in float32 instead of baking.
  std::vector<size_t> chain;
  /// The integer tensors that would index its tables, or the Range that counts them. Empty for a constant angle.
  std::vector<std::string> positions;
};

/// Every Sin and Cos of the graph, its subgraphs aside.
std::vector<AngleSite> find_angle_sites(const Graph& graph);

}  // namespace pdiff
