#pragma once

#include <string>

#include "runtime/graph/graph.h"

namespace pdiff {

/// Picks nodes by operator type, or by a run of whole parts of their name or scope, where parts end at '/' or '.'.
/// `*` and `?` are wildcards, and a leading '/' ties the pattern to the start.
class Selector {
 public:
  explicit Selector(std::string pattern);

  bool matches(const Node& node) const;

 private:
  std::string pattern_;
  std::string path_pattern_;
};

}  // namespace pdiff
