#include "runtime/io/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "runtime/graph/convert.h"
#include "runtime/graph/error.h"
#include "runtime/io/raw_tensor.h"

namespace pdiff {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr std::array<TypeCode, 14> kTypeCodes{{
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
    {"i1", DType::i8},
    {"i2", DType::i16},
    {"i4", DType::i32},
    {"i8", DType::i64},
    {"u1", DType::u8},
    {"u2", DType::u16},
    {"u4", DType::u32},
    {"u8", DType::u64},
    {"b1", DType::boolean},
    {"V2", DType::bf16},
    {"f1", DType::f8e5m2},  // as ml_dtypes saves them
}};

std::string_view skip(std::string_view text, std::string_view letters) {
  return text.substr(std::min(text.find_first_not_of(letters), text.size()));
}

/// The header is a Python dict. This is its text from the key's value on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  require(at != std::string_view::npos, "its header lacks '{}'", key);
  return skip(header.substr(at + key.size()), "'\": ");
}

Shape parse_shape(std::string_view text) {
  require(text.starts_with('('), "its header has no valid shape");
  Shape shape;
  for (text = skip(text, "( "); !text.starts_with(')'); text = skip(text, "L, ")) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    require(error == std::errc() && std::ssize(shape) <= kMaxRank, "its header has no valid shape");
    text.remove_prefix(end - text.data());
  }
  return shape;
}

DType parse_type(std::string_view description, DType expected) {
  require(!description.starts_with('['), "it holds records; save each field as an array of its own");
  const std::string_view code = skip(description.substr(0, description.find_first_of("'\"")), "<>|=");
  require(!code.starts_with('O'),
          "it holds pickled Python objects, which are never loaded; save plain arrays with np.savez");
  for (const TypeCode& known : kTypeCodes) {
    if (known.code == code) return known.dtype;
  }
  require(code == "V1", "its element type '{}' is not supported", code.substr(0, 16));
  require(size_of(expected) == 1 && numpy_type_for(expected) != expected,
          "its elements are single bytes of no stated type; save them as float32");
  return expected;
}

Tensor swap_bytes(const Tensor& tensor) {
  Tensor swapped(tensor.dtype(), tensor.shape());
  const int64_t width = size_of(tensor.dtype());
  for (int64_t at = 0; at < tensor.byte_size(); at += width) {
    std::reverse_copy(tensor.bytes() + at, tensor.bytes() + at + width, swapped.bytes() + at);
  }
  return swapped;
}

/// From elements whose first axis varies fastest.
Tensor from_fortran_order(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  Tensor result(tensor.dtype(), shape);
  Shape strides(shape.size(), 1);
  for (int64_t axis = tensor.rank() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  visit_size(tensor.dtype(), [&]<class T>(T) {
    Shape index(shape.size(), 0);
    int64_t offset = 0;
    for (const T value : tensor.values<T>()) {
      result.values<T>()[offset] = value;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        offset += strides[axis];
        if (++index[axis] < shape[axis]) break;
        offset -= strides[axis] * shape[axis];
        index[axis] = 0;
      }
    }
  });
  return result;
}

}  // namespace

Tensor parse_npy(const Bytes& file, DType expected) {
  std::string_view rest = file.view;
  require(!rest.starts_with("PK"), "this is a zip archive, not a .npy file; an archive from np.savez ends in .npz");
  require(rest.starts_with(kMagic), "this is not a .npy file");
  const auto take = [&](size_t size) {
    require(size <= rest.size(), "the file is truncated");
    rest.remove_prefix(size);
    return std::string_view(rest.data() - size, size);
  };
  const int version = static_cast<uint8_t>(take(kMagic.size() + 2)[kMagic.size()]);
  require(version >= 1 && version <= 3, ".npy version {} is not supported", version);
  const std::string_view length = take(version == 1 ? 2 : 4);
  uint32_t header_size = 0;
  std::memcpy(&header_size, length.data(), length.size());
  const std::string_view header = take(header_size);

  const std::string_view description = value_of(header, "descr");
  const DType dtype = parse_type(description, expected);
  const Shape shape = parse_shape(value_of(header, "shape"));
  const bool is_sub_byte = bits_of(dtype) < 8;  // NumPy gives each a byte
  const TensorType stored{is_sub_byte ? DType::u8 : dtype, shape};
  require(std::ssize(rest) >= raw_size(stored), "the file is truncated: it has {} of {} data bytes", rest.size(),
          raw_size(stored));
  Tensor tensor = from_raw(stored, {rest, file.storage});
  if (description.starts_with('>')) tensor = swap_bytes(tensor);
  if (value_of(header, "fortran_order").starts_with("True")) tensor = from_fortran_order(tensor);
  if (!is_sub_byte) return tensor;
  const Tensor codes = convert(tensor, is_float(dtype) ? DType::u4 : dtype);
  Tensor result(dtype, shape);
  std::copy_n(codes.bytes(), codes.byte_size(), result.bytes());
  return result;
}

DType numpy_type_for(DType dtype) {
  if (is_narrow_float(dtype)) return DType::f32;
  if (dtype == DType::i4 || dtype == DType::i2) return DType::i8;
  return dtype == DType::u4 || dtype == DType::u2 ? DType::u8 : dtype;
}

std::string npy_header(const TensorType& type) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kPreamble = kMagic.size() + 4;
  const auto* known = std::ranges::find_if(kTypeCodes, [&](const TypeCode& c) { return c.dtype == type.dtype; });
  require(known != kTypeCodes.end(), "NumPy has no type {}", name_of(type.dtype));
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': (",
                                 size_of(type.dtype) == 1 ? '|' : '<', known->code);
  for (const int64_t size : type.shape) dict += fmt::format("{}, ", size);
  dict += ")}";
  dict.append(kAlignment - 1 - (kPreamble + dict.size()) % kAlignment, ' ') += '\n';
  return std::string(kMagic) + '\1' + '\0' + static_cast<char>(dict.size() % 256) +
         static_cast<char>(dict.size() / 256) + dict;
}

}  // namespace pdiff
