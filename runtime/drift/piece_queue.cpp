#include "runtime/drift/piece_queue.h"

#include <algorithm>
#include <utility>

#include "runtime/graph/convert.h"

namespace pdiff {
namespace {

/// Takes the first elements off a piece.
Piece take(Piece& piece, int64_t count) {
  const Tensor whole = std::exchange(piece.values, piece.values.view({piece.values.size() - count}, count));
  return {piece.name, piece.shape, std::exchange(piece.offset, piece.offset + count), whole.view({count})};
}

}  // namespace

void PieceQueue::push(Side side, Piece piece, Backlog& backlog, Match match) {
  const Side other_side = side == kOwn ? kReference : kOwn;
  std::vector<Piece>& others = waiting_[other_side];
  mismatched_ |= !others.empty() && !same_but_for_ones(piece.shape, others.front().shape);
  if (mismatched_) return drop(other_side, backlog);
  while (!others.empty() && piece.values.size() > 0) {
    const int64_t count = std::min(piece.values.size(), others.front().values.size());
    const Piece arrived = take(piece, count);
    const Piece waited = take(others.front(), count);
    backlog[other_side] -= waited.values.byte_size();
    match(side == kReference ? arrived : waited, side == kReference ? waited.values : arrived.values);
    if (others.front().values.size() == 0) others.erase(others.begin());
  }
  if (piece.values.size() == 0) return;
  backlog[side] += piece.values.byte_size();
  waiting_[side].push_back(std::move(piece));
}

void PieceQueue::drop(Side side, Backlog& backlog) {
  for (const Piece& piece : waiting_[side]) backlog[side] -= piece.values.byte_size();
  waiting_[side].clear();
}

void PieceQueue::reset(Backlog& backlog) {
  drop(kReference, backlog);
  drop(kOwn, backlog);
  mismatched_ = false;
}

bool same_but_for_ones(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

kernels::DriftStatistics measure(const Tensor& reference, const Tensor& candidate) {
  if (reference.dtype() == DType::f32 && candidate.dtype() == DType::f32) {
    return kernels::measure_drift(reference.values<float>(), candidate.values<float>());
  }
  const Tensor a = convert(reference, DType::f64);
  const Tensor b = convert(candidate, DType::f64);
  return kernels::measure_drift(a.values<double>(), b.values<double>());
}

}  // namespace pdiff
