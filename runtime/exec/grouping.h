#pragma once

#include <cstdint>
#include <vector>

#include "runtime/ops/core/program.h"

namespace pdiff {

/// Tile instructions that can run together, in the place of the last of them.
struct TileGroup {
  std::vector<int32_t> members;  // in program order; empty once merged into another group
  int64_t size = 0;              // the elements that it walks over
  int64_t run = 0;               // any row length that divides this suits every operand
  int64_t row_length = 0;        // set by a reduction or a softmax, else 0

  bool accepts_rows_of(int64_t cols) const { return run % cols == 0 && (row_length == 0 || row_length == cols); }
};

/// Puts each of the `live` tile instructions in a group: with its neighbours if `fuse`, else alone.
std::vector<TileGroup> group_tile_instructions(const Program& program, const std::vector<int32_t>& live, bool fuse);

}  // namespace pdiff
