#include "runtime/io/onnx/weights.h"

#include <algorithm>
#include <charconv>

#include "runtime/graph/convert.h"
#include "runtime/io/context.h"
#include "runtime/io/raw_tensor.h"
#include "runtime/io/tensor_files.h"

namespace pdiff {
namespace {

using onnx::TensorProto;

TensorType type_of(const TensorProto& proto) {
  return {dtype_or_undefined(proto.data_type()), {proto.dims().begin(), proto.dims().end()}};
}

int64_t parse_size(const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  int64_t value = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), value).ptr;
  require(end == text.data() + text.size() && value >= 0 && value < int64_t{1} << 60,
          "its external {} '{}' is not a size", entry.key(), text);
  return value;
}

/// Calls `visitor` with the repeated field that holds this type where `raw_data` does not.
template <class Visitor>
decltype(auto) visit_typed_field(const TensorProto& proto, DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::f32: return visitor(proto.float_data());
    case DType::f64: return visitor(proto.double_data());
    case DType::i64: return visitor(proto.int64_data());
    case DType::u32:
    case DType::u64: return visitor(proto.uint64_data());
    default: return visitor(proto.int32_data());
  }
}

/// Each entry of a typed field holds one element in its low bytes, or one byte of packed elements.
Bytes typed_field_as_raw(const TensorProto& proto, DType dtype, ModelSource& source) {
  return visit_typed_field(proto, dtype, [&](const auto& field) -> Bytes {
    const size_t width = size_of(dtype);
    const auto* entries = reinterpret_cast<const char*>(field.data());
    if (field.empty()) return own_bytes("");
    if (width == sizeof field[0]) return {{entries, field.size() * width}, source.shared_from_this()};
    std::string raw(field.size() * width, '\0');
    for (int i = 0; i < field.size(); ++i) std::copy_n(entries + i * sizeof field[0], width, &raw[i * width]);
    return own_bytes(std::move(raw));
  });
}

void check_data(const TensorProto& proto, const TensorType& type, ModelSource& source) {
  require(!proto.has_segment(), "segmented tensors are not supported");
  if (is_external(proto)) {
    const Extent extent = extent_of(proto);
    if (type.dtype != DType::undefined) check_raw_size(type, extent.length);
    source.external_names.insert(proto.name());
    return source.sidecars.expect(extent.location, extent.offset + extent.length);
  }
  const int64_t needed = raw_size(type);
  if (type.dtype == DType::undefined) return;
  if (const Bytes raw = source.raw_data_of(proto); !raw.view.empty()) return check_raw_size(type, std::ssize(raw.view));
  const int64_t entries = visit_typed_field(proto, type.dtype, [](const auto& field) { return field.size(); });
  require(entries * size_of(type.dtype) == needed, "it holds {} values, which do not fill shape {}", entries,
          Listed{type.shape});
}

Tensor decode(const TensorProto& proto, ModelSource& source) {
  const DType dtype = dtype_from_onnx(proto.data_type());
  if (is_external(proto)) {
    const Extent extent = extent_of(proto);
    const Bytes file = source.sidecars.map(extent.location);
    return from_raw(type_of(proto), {file.view.substr(extent.offset, extent.length), file.storage});
  }
  const Bytes raw = source.raw_data_of(proto);
  return from_raw(type_of(proto), raw.view.empty() ? typed_field_as_raw(proto, dtype, source) : raw);
}

Tensor decode(const onnx::SparseTensorProto& proto, ModelSource& source) {
  const Tensor values = decode(proto.values(), source);
  Tensor dense = Tensor::zeros(values.dtype(), {proto.dims().begin(), proto.dims().end()});
  if (values.size() == 0) return dense;
  const Tensor indices = decode(proto.indices(), source);
  const Shape axes = indices.rank() == 1 ? Shape{dense.size()} : dense.shape();
  require(is_integer(indices.dtype()) && indices.size() == values.size() * std::ssize(axes),
          "its {} values do not go with indices of shape {}", values.size(), Listed{indices.shape()});
  const std::vector<int64_t> coordinates = to_ints(indices);
  const int64_t width = size_of(values.dtype());
  auto coordinate = coordinates.begin();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t offset = 0;
    for (const int64_t size : axes) {
      require(*coordinate >= 0 && *coordinate < size, "sparse index {} is out of range", *coordinate);
      offset = offset * size + *coordinate++;
    }
    std::copy_n(values.bytes() + i * width, width, dense.bytes() + offset * width);
  }
  return dense;
}

template <class Proto>
Weight lazy_weight(TensorType type, const Proto& proto, const std::string& name, ModelSource& source) {
  const auto identity = std::make_shared<const TensorType*>();
  const auto load = [&proto, &name, &source, identity] {  // the origin keeps the first three alive
    return within(fmt::format("{}: tensor '{}'", source.name, name), [&] { return decode(proto, source); });
  };
  Weight weight(std::move(type), load, source.origin_of(&proto, identity));
  *identity = &weight.type();
  return weight;
}

}  // namespace

DType dtype_or_undefined(int64_t code) {
  const auto dtype = static_cast<DType>(code);
  const bool is_known = code > 0 && code <= static_cast<int64_t>(DType::i2) && bits_of(dtype) > 0;
  return is_known ? dtype : DType::undefined;
}

bool is_external(const TensorProto& proto) { return proto.data_location() == TensorProto::EXTERNAL; }

Extent extent_of(const TensorProto& proto) {
  Extent extent;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") extent.location = entry.value();
    if (entry.key() == "offset") extent.offset = parse_size(entry);
    if (entry.key() == "length") extent.length = parse_size(entry);
  }
  if (extent.length == 0) extent.length = raw_size(type_of(proto));
  return extent;
}

Weight read_weight(const TensorProto& proto, ModelSource& source) {
  TensorType type = type_of(proto);
  check_data(proto, type, source);
  return lazy_weight(std::move(type), proto, proto.name(), source);
}

Weight read_weight(const onnx::SparseTensorProto& proto, ModelSource& source) {
  for (const TensorProto* part : {&proto.values(), &proto.indices()}) check_data(*part, type_of(*part), source);
  TensorType type{type_of(proto.values()).dtype, {proto.dims().begin(), proto.dims().end()}};
  element_count(type.shape);
  return lazy_weight(std::move(type), proto, proto.values().name(), source);
}

bool is_untouched(const Weight& weight) {
  const auto identity = weight.origin() ? weight.origin()->owner.lock() : nullptr;
  return identity && *identity == &weight.type();
}

NamedTensor parse_tensor_proto(std::string_view bytes) {
  const auto source = std::make_shared<ModelSource>("", std::vector<std::string>{});
  auto& proto = source->make<TensorProto>();
  require(bytes.size() <= INT32_MAX && proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
              proto.data_type() != TensorProto::UNDEFINED,
          "this is not an ONNX tensor, or it is truncated");
  require(!is_external(proto), "its data is external; save the tensor with its data inside");
  check_data(proto, type_of(proto), *source);
  return {proto.name(), decode(proto, *source)};
}

}  // namespace pdiff
