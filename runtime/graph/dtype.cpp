#include "runtime/graph/dtype.h"

#include <array>

#include "runtime/graph/error.h"

namespace pdiff {
namespace {

enum class Family { unsupported, floating, signed_integer, unsigned_integer, boolean };

struct Traits {
  std::string_view name;
  Family family = Family::unsupported;
  int bits = 0;
  const kernels::FloatFormat* format = nullptr;
};

constexpr std::array<Traits, 27> kTraits{{
    {"undefined"},
    {"float32", Family::floating, 32},
    {"uint8", Family::unsigned_integer, 8},
    {"int8", Family::signed_integer, 8},
    {"uint16", Family::unsigned_integer, 16},
    {"int16", Family::signed_integer, 16},
    {"int32", Family::signed_integer, 32},
    {"int64", Family::signed_integer, 64},
    {"string"},
    {"bool", Family::boolean, 8},
    {"float16", Family::floating, 16, &kernels::kFp16},
    {"float64", Family::floating, 64},
    {"uint32", Family::unsigned_integer, 32},
    {"uint64", Family::unsigned_integer, 64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", Family::floating, 16, &kernels::kBf16},
    {"float8_e4m3fn", Family::floating, 8, &kernels::kFp8E4M3},
    {"float8_e4m3fnuz", Family::floating, 8, &kernels::kFp8E4M3Fnuz},
    {"float8_e5m2", Family::floating, 8, &kernels::kFp8E5M2},
    {"float8_e5m2fnuz", Family::floating, 8, &kernels::kFp8E5M2Fnuz},
    {"uint4", Family::unsigned_integer, 4},
    {"int4", Family::signed_integer, 4},
    {"float4_e2m1fn", Family::floating, 4, &kernels::kFp4E2M1},
    {"float8_e8m0fnu", Family::floating, 8},
    {"uint2", Family::unsigned_integer, 2},
    {"int2", Family::signed_integer, 2},
}};

const Traits& traits_of(DType type) { return kTraits[static_cast<size_t>(type)]; }

}  // namespace

DType dtype_from_onnx(int64_t code) {
  require(code >= 0 && code < std::ssize(kTraits), "element type {} is not supported", code);
  const auto type = static_cast<DType>(code);
  require(traits_of(type).family != Family::unsupported, "element type {} is not supported", name_of(type));
  return type;
}

std::string_view name_of(DType type) { return traits_of(type).name; }
int bits_of(DType type) { return traits_of(type).bits; }
int64_t size_of(DType type) { return (bits_of(type) + 7) / 8; }
bool is_float(DType type) { return traits_of(type).family == Family::floating; }
bool is_narrow_float(DType type) { return is_float(type) && bits_of(type) < 32; }

bool is_integer(DType type) {
  const Family family = traits_of(type).family;
  return family == Family::signed_integer || family == Family::unsigned_integer;
}

std::optional<kernels::FloatFormat> format_of(DType type) {
  if (const kernels::FloatFormat* format = traits_of(type).format) return *format;
  return std::nullopt;
}

std::optional<kernels::IntegerRange> range_of(DType type) {
  if (!is_integer(type) || bits_of(type) > 16) return std::nullopt;
  const int32_t codes = 1 << bits_of(type);
  const int32_t min = traits_of(type).family == Family::signed_integer ? -codes / 2 : 0;
  return kernels::IntegerRange{min, min + codes - 1};
}

}  // namespace pdiff
