#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/ops/core/tile_program.h"

namespace pdiff {

/// One kernel of a plan:
/// - an instruction by itself, or a chain of tile instructions;
/// - a matmul, with a chain on its weight as that is packed and another on each finished block;
/// - attention: two matmuls with a chain between them.
struct Step {
  const Instruction* instruction = nullptr;
  const Instruction* second_matmul = nullptr;
  std::shared_ptr<const TileProgram> weight_chain;
  std::shared_ptr<const TileProgram> chain;
  ValueId result = kNoValue;  // the buffer that the last matmul fills

  std::string label;  // the operators, for a profile
  const Node* node = nullptr;
  int32_t position = 0;  // the index of its last instruction

  std::vector<ValueId> reads;
  std::vector<ValueId> writes;
  /// Values that only a watcher reads. The step then runs in parts, so that they never exist whole.
  std::vector<ValueId> writes_in_part;
};

/// A range of the elements that a step's chain walks over.
struct Part {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t total = 0;

  bool is_last() const { return end == total; }
};

/// Runs the part that starts at `begin`: all of the step, unless it has `writes_in_part`.
Part run_step(const Program& program, const Step& step, Frame& frame, int64_t begin);

}  // namespace pdiff
