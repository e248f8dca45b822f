#pragma once

#include "kernels/simd/loops.h"
#include "kernels/tile.h"

namespace pdiff::kernels::PDIFF_ISA {

/// An operand whose columns are adjacent.
struct Streamed {
  const float* row;
  int64_t row_stride;

  auto reader() const {
    return [from = row](int64_t i, auto lanes) { return load(from + i, lanes); };
  }
};

/// An operand with one value per row.
struct Repeated {
  const float* row;
  int64_t row_stride;

  auto reader() const {
    return [value = Floats(*row)](int64_t /*i*/, auto /*lanes*/) { return value; };
  }
};

template <class Use>
PDIFF_INLINE void with_operand(const ConstMatrix& x, Use use) {
  if (x.col_stride == 0) return use(Repeated{x.data, x.row_stride});
  use(Streamed{x.data, x.row_stride});
}

/// Calls `use` with the function of an operator that `is_arithmetic`.
template <class Use>
PDIFF_INLINE void with_arithmetic(BinaryOp op, Use use) {
  if (op == BinaryOp::add) return use(kAdd);
  if (op == BinaryOp::sub) return use([](Floats a, Floats b) { return a - b; });
  if (op == BinaryOp::mul) return use([](Floats a, Floats b) { return a * b; });
  use([](Floats a, Floats b) { return a / b; });
}

}  // namespace pdiff::kernels::PDIFF_ISA
