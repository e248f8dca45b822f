#include "kernels/packed_codes.h"

#include <cstring>

#include "kernels/dispatch.h"

namespace pdiff::kernels::PDIFF_ISA {
namespace {

/// Eight codes of up to 4 bits fit in a word, which each lane shifts by its own amount. The group has that size on
/// every ISA, so it is a loop for the compiler to vectorize and not an xsimd batch.
constexpr int kGroup = 8;

template <int bits>
void dequantize_group(const uint8_t* __restrict bytes, float zero_point, float scale, float* __restrict y) {
  uint32_t word = 0;
  if constexpr (bits < 8) std::memcpy(&word, bytes, bits);
  for (int i = 0; i < kGroup; ++i) {
    const auto code = static_cast<int32_t>(bits < 8 ? (word >> (i * bits)) % (1U << bits) : bytes[i]);
    y[i] = (static_cast<float>(code) - zero_point) * scale;
  }
}

template <int bits>
void dequantize_rows(const PackedCodes& given, Block block, float* y) {
  const PackedCodes codes = given;
  const int64_t first_block = block.col / codes.block_size;
  const uint64_t end = block.col + block.cols;
  for (int64_t row = block.row; row < block.row + block.rows; ++row) {
    const uint8_t* bytes = codes.bytes + row * codes.row_bytes;
    for (uint64_t at = block.col, index = first_block; at < end; ++index) {
      const float scale = *codes.scales.at(row, index).data;
      const float zero_point = *codes.zero_points.at(row, index).data;
      const uint64_t block_end = (index + 1) * codes.block_size;
      const uint64_t stop = block_end < end ? block_end : end;
      const auto one = [&] {
        const int code = (bytes[at * bits / 8] >> (at * bits % 8)) % (1 << bits);
        *y++ = (static_cast<float>(code) - zero_point) * scale;
      };
      for (; at % kGroup != 0 && at < stop; ++at) one();
      for (; at + kGroup <= stop; at += kGroup, y += kGroup)
        dequantize_group<bits>(bytes + at / kGroup * bits, zero_point, scale, y);
      for (; at < stop; ++at) one();
    }
  }
}

void dequantize(const PackedCodes& codes, Block block, float* y) {
  (codes.bits == 2 ? dequantize_rows<2> : codes.bits == 4 ? dequantize_rows<4> : dequantize_rows<8>)(codes, block, y);
}

}  // namespace

constexpr PackedKernels kPacked{dequantize};

}  // namespace pdiff::kernels::PDIFF_ISA

PDIFF_EXPORT_KERNELS(PackedKernels, kPacked)
