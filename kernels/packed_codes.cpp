#include "kernels/packed_codes.h"

#include "kernels/dispatch.h"

namespace pdiff::kernels {

void dequantize_packed(const PackedCodes& codes, Block block, float* y) {
  active_kernels<PackedKernels>().dequantize(codes, block, y);
}

}  // namespace pdiff::kernels
