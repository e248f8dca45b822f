#include "kernels/gemm.h"

#include "kernels/tile.h"

namespace pdiff::kernels {
namespace {

/// Rounds into `scratch`, in the order in which `x` is stored.
ConstMatrix rounded(const Rounding& rounding, ConstMatrix x, Extent extent, float* scratch) {
  if (x.col_stride != 1 && x.row_stride == 1) {
    return rounded(rounding, x.transposed(), {extent.cols, extent.rows}, scratch).transposed();
  }
  const Matrix result{scratch, extent.cols};
  if (x.col_stride != 1) {
    copy_tile(x, result, extent);
    x = result;
  }
  round_tile(rounding, x, result, extent);
  return result;
}

}  // namespace

void gemm(int64_t m, int64_t n, int64_t k, ConstMatrix a, ConstMatrix b, float* c, const GemmOptions& options) {
  const auto a_block = [&](int64_t, Block block, float*) { return a.at(block.row, block.col); };
  const auto b_block = [&](int64_t, Block block, float* scratch) {
    const ConstMatrix values = b.at(block.row, block.col);
    if (options.b_rounding.kind == Rounding::Kind::none) return values;
    return rounded(options.b_rounding, values, block.extent(), scratch);
  };
  const auto finish = [&](int64_t, Block block, Matrix values) {
    if (options.bias != nullptr) {
      binary_tile(BinaryOp::add, values, {options.bias + block.col, 0}, values, block.extent());
    }
    if (options.rounding.kind != Rounding::Kind::none) round_tile(options.rounding, values, values, block.extent());
  };
  multiply({1, m, n, k, a_block, b_block, options.summation}, c, finish);
}

}  // namespace pdiff::kernels
