#include "kernels/block_multiplier.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "kernels/dispatch.h"
#include "kernels/tile.h"
#include "kernels/workspace.h"

namespace pdiff::kernels {
namespace {

int64_t largest_magnitude(IntegerRange range) {
  return std::max({std::abs(int64_t{range.min}), std::abs(int64_t{range.max}), int64_t{1}});
}

/// No offset is cheapest; otherwise the middle of the range makes the factors smallest.
int32_t offset_for(IntegerRange range) {
  const int64_t width = int64_t{range.max} - range.min + 1;
  if (width < 1 || width > 65536) throw std::invalid_argument("An exact sum needs ranges of 1 to 65536 integers");
  return range.min >= INT16_MIN && range.max <= INT16_MAX ? 0 : static_cast<int32_t>(range.min + width / 2);
}

/// How many products of factors in these ranges add up within 32 bits, from a start of -1.
int64_t safe_depth_of(IntegerRange a, int32_t a_offset, IntegerRange b, int32_t b_offset) {
  int64_t depth = kMaxBlockDepth;
  for (const int64_t x : {int64_t{a.min} - a_offset, int64_t{a.max} - a_offset}) {
    for (const int64_t y : {int64_t{b.min} - b_offset, int64_t{b.max} - b_offset}) {
      if (x * y != 0) depth = std::min(depth, (int64_t{INT32_MAX} + (x * y > 0)) / std::abs(x * y));
    }
  }
  return depth;
}

IntegerPlan plan_for(const Summation& summation, int64_t depth) {
  // Below this depth, carrying into 64 bits costs more than a second digit.
  constexpr int64_t kShortestStep = 64;
  IntegerPlan plan{offset_for(summation.a_range), offset_for(summation.b_range)};
  int64_t safe_depth = safe_depth_of(summation.a_range, plan.a_offset, summation.b_range, plan.b_offset);
  if (safe_depth < kShortestStep) {
    plan.b_digits = 2;
    safe_depth = safe_depth_of(summation.a_range, plan.a_offset, {INT8_MIN, UINT8_MAX}, 0);
  }
  plan.max_depth = safe_depth / kPanelDepthStep * kPanelDepthStep;
  plan.sums_fit_double =
      largest_magnitude(summation.a_range) * largest_magnitude(summation.b_range) < (int64_t{1} << 51) / depth;
  return plan;
}

/// Calls `use` with `x`, or with a dense copy if its strides are not `usable` or it is to be rounded.
template <class Use>
void with_dense(bool usable, const OperandRounding& rounding, ConstMatrix x, Extent extent, const Use& use) {
  if (usable && !rounding) return use(x);
  const WorkspaceOf<float> memory(extent.rows * extent.cols);
  const Matrix copy{memory.data(), extent.cols};
  if (!usable) copy_tile(x, copy, extent);
  if (rounding) round_tile(rounding.rounding, usable ? x : copy, copy, extent, rounding.losses);
  use(ConstMatrix(copy));
}

template <class Use>
void with_usable_a(ConstMatrix a, const OperandRounding& rounding, BlockShape shape, const Use& use) {
  with_dense(a.col_stride == 1, rounding, a, {shape.rows, shape.depth}, use);
}

template <class Use>
void with_usable_b(ConstMatrix b, const OperandRounding& rounding, Extent extent, const Use& use) {
  if (b.col_stride == 1 || b.row_stride != 1) return with_dense(b.col_stride == 1, rounding, b, extent, use);
  with_dense(true, rounding, b.transposed(), {extent.cols, extent.rows},
             [&](ConstMatrix columns) { use(columns.transposed()); });
}

/// A rounding, as the part that goes before a kernel and the part that the kernel does.
struct SharedRounding {
  const OperandRounding& before;
  const OperandRounding& within;
};

SharedRounding share(const OperandRounding& rounding, bool kernel_can) {
  static constexpr OperandRounding kNone;
  if (kernel_can && rounding.rounding.kind == Rounding::Kind::floating) return {kNone, rounding};
  return {rounding, kNone};
}

}  // namespace

BlockMultiplier::BlockMultiplier(const Summation& summation, int64_t depth)
    : summation_(summation),
      depth_(depth),
      plan_(exact() ? plan_for(summation, depth) : IntegerPlan{}),
      floats_(active_kernels<FloatGemmKernels>()),
      integers_(active_kernels<IntegerGemmKernels>()) {}

int64_t BlockMultiplier::step_depth() const {
  if (!exact()) return std::min(depth_, Summation::kChainLength);
  const int64_t limit = plan_.max_depth;
  if (depth_ <= limit) return depth_;
  return round_up(divide_up(depth_, divide_up(depth_, limit)), kPanelDepthStep);
}

int64_t BlockMultiplier::packed_bytes(Extent b) const {
  return 4 * round_up(b.cols, tile().cols) *
         (exact() ? integer_panel_height(plan_, b.rows) : float_panel_height(b.rows));
}

void BlockMultiplier::pack(ConstMatrix b, Extent extent, void* packed, const OperandRounding& rounding) const {
  const SharedRounding shared = share(rounding, !exact());
  with_usable_b(b, shared.before, extent, [&](ConstMatrix usable) {
    if (exact()) return integers_.pack(plan_, usable, extent, static_cast<int32_t*>(packed));
    floats_.pack(usable, shared.within, extent, static_cast<float*>(packed));
  });
}

void BlockMultiplier::add(ConstMatrix a, const void* packed, const Sums& sums, BlockShape shape, int64_t k,
                          const Lookahead& ahead, const OperandRounding& a_rounding) const {
  const bool first = k == 0, last = k + shape.depth == depth_;
  const SharedRounding shared = share(a_rounding, summation_.kind == Summation::Kind::float32);
  with_usable_a(a, shared.before, shape, [&](ConstMatrix usable) {
    switch (summation_.kind) {
      case Summation::Kind::float32:
        return floats_.multiply(usable, shared.within, static_cast<const float*>(packed), sums.floats, shape, first,
                                ahead);
      case Summation::Kind::narrow:
        return active_kernels<NarrowGemmKernels>().multiply(
            summation_.format, usable, static_cast<const float*>(packed), sums.floats, shape, first);
      case Summation::Kind::exact:
        return integers_.multiply(plan_, usable, static_cast<const int32_t*>(packed),
                                  {sums.integers, sums.integer_stride, first, last ? sums.floats : Matrix{}}, shape,
                                  ahead);
    }
  });
}

void BlockMultiplier::add_unpacked(ConstMatrix a, ConstMatrix b, Matrix sums, Matrix open, BlockShape shape, int64_t k,
                                   const OperandRounding& a_rounding, const OperandRounding& b_rounding) const {
  constexpr int64_t kChain = Summation::kChainLength;
  const SharedRounding shared = share(b_rounding, shape.rows == 1);
  with_usable_a(a, a_rounding, shape, [&](ConstMatrix usable_a) {
    with_usable_b(b, shared.before, {shape.depth, shape.cols}, [&](ConstMatrix usable_b) {
      for (int64_t done = 0; done < shape.depth;) {
        const int64_t linked = (k + done) % kChain, count = std::min(kChain - linked, shape.depth - done);
        const bool first_chain = k + done < kChain;
        floats_.multiply_unpacked(usable_a.at(0, done), usable_b.at(done, 0), shared.within, first_chain ? sums : open,
                                  {shape.rows, shape.cols, count}, linked == 0);
        done += count;
        const bool closes = linked + count == kChain || k + done == depth_;
        if (closes && !first_chain) binary_tile(BinaryOp::add, sums, open, sums, {shape.rows, shape.cols});
      }
    });
  });
}

}  // namespace pdiff::kernels
