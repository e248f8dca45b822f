#include "runtime/inputs/conform.h"

#include <algorithm>
#include <cmath>

#include "runtime/graph/convert.h"
#include "runtime/io/context.h"
#include "runtime/io/npy.h"
#include "runtime/io/raw_tensor.h"

namespace pdiff {
namespace {

Shape raw_shape(const ValueInfo& declared, const Sizes& sizes, int64_t bytes) {
  require(declared.dims.has_value(), "raw bytes have no shape, and the model declares none; use a .npy file");
  Shape shape;
  std::vector<size_t> free;
  for (const Dim& dim : *declared.dims) {
    const auto given = sizes.find(axis_name(declared, shape.size()));
    if (!dim.size && given == sizes.end()) free.push_back(shape.size());
    shape.push_back(dim.size.value_or(given != sizes.end() ? given->second : 1));
  }
  if (free.size() > 1 && free.front() == 0) free.erase(free.begin());
  if (free.empty()) return shape;
  require(free.size() == 1, "its length does not settle the shape {}; give --dim {}=N", declared_shape(declared),
          axis_name(declared, free.front()));
  const int64_t step = element_count(shape) * bits_of(declared.dtype);
  require(step > 0 && bytes > 0 && bytes * 8 % step == 0, "its {} bytes do not fill {} {}", bytes,
          name_of(declared.dtype), declared_shape(declared));
  shape[free.front()] = bytes * 8 / step;
  return shape;
}

/// Programs without a 16-bit float type save its bits as integers.
Tensor reinterpret_codes(const Tensor& tensor, DType declared) {
  if (tensor.dtype() != DType::u16 || !is_float(declared)) return tensor;
  require(declared == DType::bf16,
          "its uint16 elements could be numbers or the bits of 16-bit floats; save them as float32");
  return from_raw({DType::bf16, tensor.shape()}, to_raw(tensor));
}

}  // namespace

std::string axis_name(const ValueInfo& value, size_t axis) {
  const std::string& name = value.dims.value()[axis].name;
  return name.empty() ? fmt::format("{}.{}", value.name, axis) : name;
}

std::string declared_shape(const ValueInfo& value) {
  std::string text;
  for (const Dim& dim : value.dims.value()) {
    text += text.empty() ? "" : ", ";
    text += dim.size ? std::to_string(*dim.size) : dim.name.empty() ? "?" : dim.name;
  }
  return "[" + text + "]";
}

DType fed_type(DType declared) { return is_narrow_float(declared) ? DType::f32 : declared; }

Tensor convert_losslessly(const Tensor& tensor, DType to) {
  if (tensor.dtype() == to) return tensor;
  Tensor result = convert(tensor, to);
  const bool both_float = is_float(tensor.dtype()) && is_float(to);
  if (both_float && bits_of(to) >= bits_of(tensor.dtype())) return result;
  const bool both_integer = is_integer(tensor.dtype()) && is_integer(to);
  constexpr int64_t kChunk = 1 << 16;
  for (int64_t start = 0; start < tensor.size(); start += kChunk) {
    const Shape chunk{std::min(kChunk, tensor.size() - start)};
    const std::vector<double> before = to_doubles(tensor.view(chunk, start));
    const std::vector<double> after = to_doubles(result.view(chunk, start));
    for (size_t i = 0; i < before.size(); ++i) {
      const bool is_kept = both_float ? std::isinf(before[i]) == std::isinf(after[i]) : before[i] == after[i];
      // The largest 64-bit integer, at which a float beyond it stops, reads as that very float here.
      const bool overflows =
          is_float(tensor.dtype()) && !both_float && before[i] >= (to == DType::u64 ? 0x1p64 : 0x1p63);
      require(is_kept && !overflows, "the value {} does not fit {}{}", before[i], name_of(to),
              both_float || both_integer ? "" : " exactly");
    }
  }
  return result;
}

Tensor conform(const Tensor& tensor, const ValueInfo& declared) {
  Shape shape = tensor.shape();
  if (declared.dims) {
    const std::vector<Dim>& dims = *declared.dims;
    if (tensor.size() == 1 && tensor.rank() <= 1 && dims.size() <= 1) shape.assign(dims.size(), 1);
    if (!std::equal(dims.begin(), dims.end(), shape.begin(), shape.end(),
                    [](const Dim& dim, int64_t size) { return !dim.size || dim.size == size; })) {
      fail("the shape is {}, but '{}' takes {}", Listed{tensor.shape()}, declared.name, declared_shape(declared));
    }
  }
  if (declared.dtype == DType::undefined) return tensor;
  return convert_losslessly(tensor.view(shape), fed_type(declared.dtype));
}

Tensor decode_as(const StoredTensor& stored, const ValueInfo& declared, const Sizes& sizes) {
  return within(stored.place, [&] {
    switch (stored.form) {
      case StoredTensor::Form::npy:
        return conform(reinterpret_codes(parse_npy(stored.bytes, declared.dtype), declared.dtype), declared);
      case StoredTensor::Form::proto: return conform(reinterpret_codes(stored.proto.tensor, declared.dtype), declared);
      default: {
        require(declared.dtype != DType::undefined, "raw bytes have no type, and the model declares none");
        const Shape shape = raw_shape(declared, sizes, std::ssize(stored.bytes.view));
        return conform(from_raw({declared.dtype, shape}, stored.bytes), declared);
      }
    }
  });
}

}  // namespace pdiff
