#include "runtime/graph/convert.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "kernels/parallel.h"
#include "kernels/rounding.h"

namespace pdiff {
namespace {

template <class To, class From>
To convert_number(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if constexpr (sizeof(To) <= 2) {                   // without branches, so that it vectorizes
      const From number = value == value ? value : 0;  // NOLINT(misc-redundant-expression)
      return static_cast<To>(
          static_cast<int32_t>(std::min<From>(std::max<From>(number, Limits::min()), Limits::max())));
    }
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

float decode_e8m0(uint8_t code) {
  return code == 0xff ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, code - 127);
}

uint8_t encode_e8m0(float power_of_two) { return (std::bit_cast<uint32_t>(power_of_two) >> 23) & 0xff; }

/// Rounds to odd, so that a second rounding to a narrower format equals one rounding of the float64.
float to_float_for_narrowing(double value) {
  const auto nearest = static_cast<float>(value);
  const auto bits = std::bit_cast<uint32_t>(nearest);
  if (std::isnan(value) || nearest == value || bits % 2 == 1) return nearest;
  return std::bit_cast<float>(std::abs(nearest) > std::abs(value) ? bits - 1 : bits + 1);
}

Tensor encode_narrow(const Tensor& tensor, DType to) {
  Tensor floats = convert(tensor, DType::f32);
  if (tensor.dtype() == DType::f64) {
    std::ranges::transform(tensor.values<double>(), floats.values<float>().begin(), to_float_for_narrowing);
  }
  Tensor codes(to, tensor.shape());
  const auto format = format_of(to);
  if (!format) {
    std::ranges::transform(floats.values<float>(), codes.values<uint8_t>().begin(), encode_e8m0);
  } else if (size_of(to) == 2) {
    kernels::encode(floats.values<float>(), codes.values<uint16_t>(), *format);
  } else {
    kernels::encode(floats.values<float>(), codes.values<uint8_t>(), *format);
  }
  return codes;
}

/// Keeps the low bits of a type narrower than its byte, as a cast between integers does.
void wrap_sub_byte(Tensor& tensor) {
  const kernels::IntegerRange range = range_of(tensor.dtype()).value();
  for (int8_t& value : tensor.values<int8_t>()) {
    value = static_cast<int8_t>(((value - range.min) & (range.max - range.min)) + range.min);
  }
}

void convert_elements(DType from, const std::byte* elements, int64_t count, DType to, std::byte* out) {
  if (to == DType::f32) return widen_elements(from, elements, count, reinterpret_cast<float*>(out));
  visit_storage(from, [&]<class From>(From) {
    const From* values = reinterpret_cast<const From*>(elements);
    if (to == DType::boolean) {
      std::transform(values, values + count, reinterpret_cast<uint8_t*>(out), [](From x) { return x != 0; });
      return;
    }
    visit_storage(to, [&]<class To>(To) {
      std::transform(values, values + count, reinterpret_cast<To*>(out), [](From x) { return convert_number<To>(x); });
    });
  });
}

template <class T>
std::vector<T> to_vector(const Tensor& tensor, DType dtype) {
  const Tensor converted = convert(tensor, dtype);
  return {converted.values<T>().begin(), converted.values<T>().end()};
}

}  // namespace

void widen_elements(DType from, const std::byte* elements, int64_t count, float* out) {
  visit_storage(from, [&]<class T>(T) {
    const std::span values(reinterpret_cast<const T*>(elements), count);
    if constexpr (std::is_same_v<T, uint8_t> || std::is_same_v<T, uint16_t>) {
      if (const auto format = format_of(from)) return kernels::decode(values, std::span(out, count), *format);
      if (from == DType::f8e8m0) return void(std::ranges::transform(values, out, decode_e8m0));
    }
    std::transform(values.begin(), values.end(), out, [](T x) { return static_cast<float>(x); });
  });
}

Tensor convert(const Tensor& tensor, DType to) {
  if (tensor.dtype() == to) return tensor;
  if (is_narrow_float(to)) return encode_narrow(tensor, to);
  if (to != DType::f32 && is_narrow_float(tensor.dtype())) return convert(convert(tensor, DType::f32), to);
  Tensor result(to, tensor.shape());
  constexpr int64_t kGrain = 1 << 15;
  kernels::parallel_for(tensor.size(), kGrain, [&](int64_t begin, int64_t end) {
    convert_elements(tensor.dtype(), tensor.bytes() + begin * size_of(tensor.dtype()), end - begin, to,
                     result.bytes() + begin * size_of(to));
  });
  if (bits_of(to) < 8) wrap_sub_byte(result);
  return result;
}

std::vector<int64_t> to_ints(const Tensor& tensor) { return to_vector<int64_t>(tensor, DType::i64); }
std::vector<double> to_doubles(const Tensor& tensor) { return to_vector<double>(tensor, DType::f64); }

}  // namespace pdiff
