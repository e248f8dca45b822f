#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/matrix.h"
#include "runtime/ops/core/program.h"

namespace pdiff {

/// The elements that a tile instruction walks over.
int64_t domain_size(const Program& program, const Instruction& instruction);

/// The last axis of a reduction's or a softmax's operand.
int64_t row_length(const Program& program, const Instruction& instruction);

/// The longest rows in which each operand of a tile instruction has a single stride.
int64_t common_run(const Program& program, const Instruction& instruction);

/// Tile instructions that walk the same elements as rows of `cols`. After a reduction, some have one element a row.
struct TileChain {
  std::vector<const Instruction*> instructions;
  int64_t cols = 1;
  std::vector<ValueId> stored;          // written to their buffers in the frame
  std::vector<ValueId> stored_in_part;  // written to buffers that hold only the current part
  ValueId resident_input = kNoValue;    // found in the caller's block
  ValueId resident_output = kNoValue;   // left in the caller's block
  bool counts_losses = true;
};

/// Runs a chain tile by tile, so that the values between its instructions never leave the first-level cache.
class TileProgram {
 public:
  /// The most instructions in a chain.
  static constexpr size_t kMaxLength = 64;

  TileProgram(const Program& program, const TileChain& chain);

  int64_t size() const { return size_; }
  /// Ranges start and end at multiples of this many elements, or at the end.
  int64_t unit() const { return unit_; }

  /// Runs the elements [begin, end) as one part, on all threads.
  void run_range(Frame& frame, int64_t begin, int64_t end) const;

  /// Runs a block on the calling thread. `part_begin` is the first element of the current part.
  void run_block(Frame& frame, kernels::Block block, kernels::Matrix resident = {}, int64_t part_begin = 0) const;

 private:
  class Compiler;

  /// Where a value lies while a tile runs.
  struct Place {
    enum class Kind { scratch, buffer, part_buffer, resident };

    Kind kind = Kind::scratch;
    bool per_row = false;
    int64_t scratch_offset = 0;
    ValueId buffer = kNoValue;
    DType dtype = DType::f32;
    Layout rows;  // where each row starts in the buffer
    int64_t col_stride = 1;
  };

  struct Operation {
    const Instruction* instruction = nullptr;  // null for a plain copy
    std::array<int, 4> inputs{};
    int output = 0;
    const Instruction* rounding = nullptr;  // fused to a binary instruction
    bool scaled = false;                    // after that rounding, by the third input
    bool shifted = false;                   // before a clamp, by the fourth
  };

  struct Tile;

  /// Small enough to return in registers. Reading it back from memory would wait for the last kernel's stores.
  struct Rows {
    std::byte* data;
    int64_t stride;
  };

  Rows locate(const Place& place, Frame& frame, const Tile& tile) const;
  void run_tile(Frame& frame, const Tile& tile) const;

  int64_t size_ = 0;
  int64_t cols_ = 1;
  int64_t unit_ = 1;
  kernels::Extent tile_;
  int64_t scratch_size_ = 0;
  bool counts_losses_ = true;
  std::vector<Place> places_;
  std::vector<Operation> operations_;
};

}  // namespace pdiff
