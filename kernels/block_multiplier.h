#pragma once

#include <cstdint>

#include "kernels/gemm.h"
#include "kernels/gemm_kernels.h"

namespace pdiff::kernels {

/// The sums of a block of a result.
struct Sums {
  Matrix floats;                // unset where the result is the integers themselves
  int64_t* integers = nullptr;  // needed by an exact summation of more than one step
  int64_t integer_stride = 0;

  Sums at(int64_t row, int64_t col) const {
    return {floats.data != nullptr ? floats.at(row, col) : floats,
            integers != nullptr ? integers + row * integer_stride + col : nullptr, integer_stride};
  }
};

/// Multiplies blocks under any summation, on the calling thread. Operands may have any strides.
class BlockMultiplier {
 public:
  /// For whole sums of `depth` products, at least one.
  BlockMultiplier(const Summation& summation, int64_t depth);

  bool exact() const { return summation_.kind == Summation::Kind::exact; }
  Extent tile() const { return floats_.tile; }

  /// The depth of each step of `add`: one chain of floats, or an even cut of an exact sum.
  int64_t step_depth() const;

  int64_t packed_bytes(Extent b) const;
  void pack(ConstMatrix b, Extent extent, void* packed, const OperandRounding& rounding = {}) const;

  /// Adds the products from `k` on. The steps of a sum come in order.
  void add(ConstMatrix a, const void* packed, const Sums& sums, BlockShape shape, int64_t k,
           const Lookahead& ahead = {}, const OperandRounding& a_rounding = {}) const;

  /// Whether a product has so few rows that `b` is best read once, where it lies.
  bool streams(int64_t rows) const { return summation_.kind == Summation::Kind::float32 && rows <= 2 * tile().rows; }
  /// Takes steps of any depth. `open` has the extent of `sums`, and holds unfinished chains from one step to the next.
  void add_unpacked(ConstMatrix a, ConstMatrix b, Matrix sums, Matrix open, BlockShape shape, int64_t k,
                    const OperandRounding& a_rounding = {}, const OperandRounding& b_rounding = {}) const;

 private:
  Summation summation_;
  int64_t depth_;
  IntegerPlan plan_;
  const FloatGemmKernels& floats_;
  const IntegerGemmKernels& integers_;
};

}  // namespace pdiff::kernels
