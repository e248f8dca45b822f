#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kernels/format.h"

namespace pdiff {

/// Element types, numbered as in ONNX's TensorProto.DataType.
enum class DType : int32_t {
  undefined = 0,
  f32 = 1,
  u8 = 2,
  i8 = 3,
  u16 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  boolean = 9,
  f16 = 10,
  f64 = 11,
  u32 = 12,
  u64 = 13,
  bf16 = 16,
  f8e4m3 = 17,
  f8e4m3fnuz = 18,
  f8e5m2 = 19,
  f8e5m2fnuz = 20,
  u4 = 21,
  i4 = 22,
  f4e2m1 = 23,
  f8e8m0 = 24,
  u2 = 25,
  i2 = 26,
};

/// Throws for strings, complex numbers and unknown codes.
DType dtype_from_onnx(int64_t code);

std::string_view name_of(DType type);
int bits_of(DType type);

/// Bytes per element in memory, where types narrower than a byte take a whole one.
int64_t size_of(DType type);

bool is_float(DType type);
bool is_integer(DType type);

/// A float type narrower than float32. Such values are computed on as float32.
bool is_narrow_float(DType type);

/// The format of a narrow float type. E8M0, which is only an exponent, has none.
std::optional<kernels::FloatFormat> format_of(DType type);

/// The range of an integer type of at most 16 bits.
std::optional<kernels::IntegerRange> range_of(DType type);

/// Calls `visitor(T{})` with the C++ type that holds an element: a code for narrow floats, 0 or 1 for booleans.
template <class Visitor>
decltype(auto) visit_storage(DType type, Visitor&& visitor) {
  switch (type) {
    case DType::f32: return visitor(float{});
    case DType::f64: return visitor(double{});
    case DType::i64: return visitor(int64_t{});
    case DType::u64: return visitor(uint64_t{});
    case DType::i32: return visitor(int32_t{});
    case DType::u32: return visitor(uint32_t{});
    case DType::i16: return visitor(int16_t{});
    case DType::u16:
    case DType::f16:
    case DType::bf16: return visitor(uint16_t{});
    case DType::i8:
    case DType::i4:
    case DType::i2: return visitor(int8_t{});
    default: return visitor(uint8_t{});
  }
}

/// Calls `visitor(T{})` with an unsigned type of the element's size, for code that only moves elements.
template <class Visitor>
decltype(auto) visit_size(DType type, Visitor&& visitor) {
  switch (size_of(type)) {
    case 8: return visitor(uint64_t{});
    case 4: return visitor(uint32_t{});
    case 2: return visitor(uint16_t{});
    default: return visitor(uint8_t{});
  }
}

}  // namespace pdiff
