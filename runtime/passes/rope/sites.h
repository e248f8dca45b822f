#pragma once

#include <string>
#include <vector>

#include "runtime/passes/angle_sites.h"
#include "runtime/passes/core/network.h"

namespace pdiff::passes {

struct Site {
  Vertex* vertex = nullptr;
  AngleSite::Kind kind = AngleSite::Kind::other;
  std::string reason;
  std::vector<Vertex*> chain;
  /// The angle is these tensors, rearranged, and each of them is a function of single positions.
  std::vector<Wire*> parts;
  std::vector<Wire*> positions;

  /// A site in a narrow float type has its angle formed in float32.
  bool widens() const { return is_narrow_float(vertex->out()->dtype); }
};

std::vector<Site> find_sites(Network& network);

/// The wire behind any nodes that leave an angle's values as they are.
Wire* plain_angle(Wire* wire, bool widen);

}  // namespace pdiff::passes
