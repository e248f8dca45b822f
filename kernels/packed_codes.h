#pragma once

#include <cstdint>

#include "kernels/matrix.h"

namespace pdiff::kernels {

/// Rows of unsigned codes, packed into bytes from the low bits up. Each block of a row has a scale and a zero point.
struct PackedCodes {
  const uint8_t* bytes = nullptr;
  int64_t row_bytes = 0;
  int bits = 4;            // 2, 4 or 8
  int64_t block_size = 0;  // a multiple of 8
  ConstMatrix scales;      // [rows, blocks]; strides may be 0
  ConstMatrix zero_points;
};

/// Writes (code - zero point) * scale for a block of the codes, densely, on the calling thread.
void dequantize_packed(const PackedCodes& codes, Block block, float* y);

/// Each ISA's version of it.
struct PackedKernels {
  void (*dequantize)(const PackedCodes&, Block, float* y);
};

}  // namespace pdiff::kernels
