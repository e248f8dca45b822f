#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/function_ref.h"
#include "kernels/statistics.h"
#include "runtime/exec/executor.h"

namespace pdiff {

enum Side { kReference, kOwn };

/// How many bytes of each side wait for the other.
using Backlog = std::array<int64_t, 2>;

/// Holds the pieces of one tensor from either of two runs until their counterparts arrive.
class PieceQueue {
 public:
  /// Gets the same elements of both sides, with the reference's shape.
  using Match = FunctionRef<void(const Piece& reference, const Tensor& own)>;

  void push(Side side, Piece piece, Backlog& backlog, Match match);
  void drop(Side side, Backlog& backlog);
  bool holds(Side side) const { return !waiting_[side].empty(); }
  /// Before the next sample.
  void reset(Backlog& backlog);

 private:
  std::array<std::vector<Piece>, 2> waiting_;  // at most one side has any
  bool mismatched_ = false;                    // in shape
};

bool same_but_for_ones(Shape a, Shape b);

/// Of two tensors of one size and any types.
kernels::DriftStatistics measure(const Tensor& reference, const Tensor& candidate);

}  // namespace pdiff
