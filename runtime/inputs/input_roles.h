#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

/// What an input means, which decides the values that are valid for it.
enum class Role {
  data,
  positive,  // a divisor, a scale, or the argument of Log or Sqrt
  index,
  token_type,
  position,
  mask,        // 1 keeps a token
  block_mask,  // 0 keeps a token: it is added to scores, or marks padding
  length,
  angle,  // a scalar that feeds Sin or Cos
  cache,  // keys or values of earlier tokens
};

struct InputRole {
  Role role = Role::data;
  std::optional<int64_t> limit;  // valid indices lie below it
  double angle = 0;              // a value well away from 0 on the scale that the graph seems to expect
  bool is_waveform = false;
  std::map<int64_t, int64_t> sizes;  // that a weight demands, by axis; -1 is the last
};

/// Follows each input to the nodes that use it. Names decide only what dataflow leaves open.
std::vector<InputRole> find_roles(const Graph& graph);

/// The most tokens that a position table allows, where the graph counts positions itself and gathers them.
std::optional<int64_t> position_limit(const Graph& graph);

}  // namespace pdiff
