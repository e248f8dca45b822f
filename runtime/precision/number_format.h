#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/graph/dtype.h"

namespace pdiff {

/// How a tensor is held: the type of its elements, and the scales that go with them.
struct NumberFormat {
  enum class Scaling {
    none,     // fp32, bf16 and fp16
    tensor,   // one scale, from calibration or from the stored values
    channel,  // one for each output channel of a weight, or each row of an activation
    block,    // one for each `block` elements along the sum
    mx,       // the same, as a power of two
    nv,       // the same, in E4M3, under one scale for the tensor
  };

  DType element = DType::f32;
  Scaling scaling = Scaling::none;
  /// Zero lies in the middle of the codes. Float formats always are.
  bool symmetric = true;
  int64_t block = 0;

  int bits() const { return bits_of(element); }
  bool is_exact() const { return element == DType::f32; }
  bool is_scaled() const { return scaling != Scaling::none; }
  /// Whether its scales follow the axes of a matrix product, so that only an operand of one can have it.
  bool is_grouped() const { return scaling > Scaling::tensor; }
  /// As `format_named` reads it.
  std::string name() const;

  bool operator==(const NumberFormat&) const = default;
};

/// fp32, bf16, fp16, fp8, fp8-e5m2, u16, s16, u8, int8, u4, int4, mxfp8, mxfp8-e5m2, mxfp4 or nvfp4, then any of
/// ":sym", ":asym", ":tensor", ":channel" and ":blockN". Unless told, a scaled format has one scale, and only s16 and
/// int4 are symmetric integers. Throws for anything else.
NumberFormat format_named(std::string_view text);

/// The same for weights, where signed integers are symmetric and all integers are per channel unless told.
NumberFormat weight_format_named(std::string_view text);

/// As `weight_format_named` reads it.
std::string weight_name_of(const NumberFormat& format);

/// fp32 or int32.
DType bias_named(std::string_view text);
/// fp32, fp16 or bf16.
DType accumulator_named(std::string_view text);

/// Whether `a` has fewer bits than `b`. Among equals, the smaller significand and then the symmetric one is narrower.
bool is_narrower(const NumberFormat& a, const NumberFormat& b);

}  // namespace pdiff
