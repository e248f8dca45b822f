#pragma once

#include <cstdint>
#include <span>

#include "kernels/format.h"

// Threaded. An output has its input's length, and float outputs may be their input.
namespace pdiff::kernels {

float round_value(float x, const Rounding& rounding);
void round_values(std::span<const float> x, std::span<float> y, const Rounding& rounding, LossCounts* losses = nullptr);

/// Rounds and stores the format's bit patterns, in the low bits where the format is narrower than the code.
void encode(std::span<const float> x, std::span<uint8_t> codes, const FloatFormat& format, bool saturate = false);
void encode(std::span<const float> x, std::span<uint16_t> codes, const FloatFormat& format, bool saturate = false);
void decode(std::span<const uint8_t> codes, std::span<float> y, const FloatFormat& format);
void decode(std::span<const uint16_t> codes, std::span<float> y, const FloatFormat& format);

/// One scale for the tensor, or one per channel: element `i` lies in channel `i / channel_stride % scales.size()`.
struct Quantization {
  Rounding rounding;
  std::span<const float> scales;
  std::span<const int32_t> zero_points;  // empty, or one per scale
  int64_t channel_stride = 1;
};

/// ONNX's QuantizeLinear, then its DequantizeLinear.
void quantize_dequantize(std::span<const float> x, std::span<float> y, const Quantization& quantization,
                         LossCounts* losses = nullptr);

}  // namespace pdiff::kernels
