#include "kernels/gemm.h"

#include "kernels/tile.h"

namespace pdiff::kernels {

void gemm(int64_t m, int64_t n, int64_t k, ConstMatrix a, ConstMatrix b, float* c, const GemmOptions& options) {
  const auto a_block = [&](int64_t, Block block, float*) { return a.at(block.row, block.col); };
  const auto b_block = [&](int64_t, Block block, float*) { return b.at(block.row, block.col); };
  const auto finish = [&](int64_t, Block block, Matrix values) {
    if (options.bias != nullptr) {
      binary_tile(BinaryOp::add, values, {options.bias + block.col, 0}, values, block.extent());
    }
    if (options.rounding.kind != Rounding::Kind::none) round_tile(options.rounding, values, values, block.extent());
  };
  multiply({1, m, n, k, a_block, b_block, options.summation, {}, {options.b_rounding}}, c, finish);
}

}  // namespace pdiff::kernels
