#include "kernels/pointwise_kernels.h"
#include "kernels/simd/operands.h"
#include "kernels/simd/rounders.h"

namespace pdiff::kernels::PDIFF_ISA {
namespace {

template <class Function, class Right, class Rounder>
PDIFF_KERNEL void map_and_round(Function function, Streamed a, Right b, const Rounder rounder, Repeated scale, Matrix y,
                                Extent extent, LossCounts* losses) {
  Tally tally(losses);
  for (int64_t row = 0; row < extent.rows; ++row, y.data += y.row_stride) {
    const auto left = a.reader();
    const auto right = b.reader();
    const auto factor = scale.reader();
    round_row(
        extent.cols, rounder, tally,
        // Lanes beyond the row must not count as losses.
        [&](int64_t i, auto lanes) { return pad(function(left(i, lanes), right(i, lanes)), 0, lanes); },
        [&](int64_t i, Floats rounded, auto lanes) { store(y.data + i, rounded * factor(i, lanes), lanes); });
    a.row += a.row_stride;
    b.row += b.row_stride;
    scale.row += scale.row_stride;
  }
  tally.report();
}

void round_binary(const RoundedBinary& work, Matrix y, Extent extent) {
  if (extent.cols == 0) return;
  with_arithmetic(work.op, [&](auto function) {
    with_operand(work.b, [&](auto b) {
      with_lossy_rounder(work.rounding, [&](const auto rounder) {
        map_and_round(function, Streamed{work.a.data, work.a.row_stride}, b, rounder,
                      Repeated{work.scale.data, work.scale.row_stride}, y, extent, work.losses);
      });
    });
  });
}

constexpr RoundedArithmeticKernels kRoundedArithmetic{round_binary};

}  // namespace
}  // namespace pdiff::kernels::PDIFF_ISA

PDIFF_EXPORT_KERNELS(RoundedArithmeticKernels, kRoundedArithmetic)
