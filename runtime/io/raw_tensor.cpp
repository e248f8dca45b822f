#include "runtime/io/raw_tensor.h"

#include <algorithm>
#include <bit>

#include "kernels/parallel.h"
#include "runtime/graph/error.h"

namespace pdiff {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read in place");

struct TensorStorage : Storage {
  Tensor tensor;
};

template <int kBits>
void unpack(const uint8_t* packed, bool is_signed, std::span<uint8_t> out) {
  constexpr size_t kPerByte = 8 / kBits;
  const int sign = is_signed ? 1 << (kBits - 1) : 0;
  for (size_t i = 0; i < out.size(); ++i) {
    const int code = (packed[i / kPerByte] >> (i % kPerByte * kBits)) & ((1 << kBits) - 1);
    out[i] = (code ^ sign) - sign;
  }
}

}  // namespace

int64_t raw_size(const TensorType& type) { return (element_count(type.shape) * bits_of(type.dtype) + 7) / 8; }

void check_raw_size(const TensorType& type, int64_t bytes) {
  require(bytes == raw_size(type), "it holds {} bytes, but {} {} takes {}", bytes, name_of(type.dtype),
          Listed{type.shape}, raw_size(type));
}

Tensor from_raw(const TensorType& type, const Bytes& raw) {
  check_raw_size(type, std::ssize(raw.view));
  const auto* data = reinterpret_cast<const std::byte*>(raw.view.data());
  const int bits = bits_of(type.dtype);
  const bool aligned = reinterpret_cast<uintptr_t>(data) % size_of(type.dtype) == 0;
  if (aligned && bits >= 8 && type.dtype != DType::boolean) return {type.dtype, type.shape, raw.storage, data};

  raw.storage->will_read(data, std::ssize(raw.view));
  Tensor tensor(type.dtype, type.shape);
  const auto* codes = reinterpret_cast<const uint8_t*>(data);
  if (type.dtype == DType::boolean) {
    std::transform(codes, codes + tensor.size(), tensor.values<uint8_t>().data(), [](uint8_t x) { return x != 0; });
  } else if (bits == 4) {
    unpack<4>(codes, type.dtype == DType::i4, tensor.values<uint8_t>());
  } else if (bits == 2) {
    unpack<2>(codes, type.dtype == DType::i2, tensor.values<uint8_t>());
  } else {
    kernels::parallel_for(tensor.byte_size(), 1 << 19, [&](int64_t begin, int64_t end) {
      std::copy(data + begin, data + end, tensor.bytes() + begin);
    });
  }
  return tensor;
}

Bytes to_raw(const Tensor& tensor) {
  tensor.will_read();
  const int bits = bits_of(tensor.dtype());
  if (bits >= 8) {
    auto storage = std::make_shared<TensorStorage>();
    storage->tensor = tensor;
    return {{reinterpret_cast<const char*>(tensor.bytes()), static_cast<size_t>(tensor.byte_size())}, storage};
  }
  std::string packed(raw_size(tensor.type()), '\0');
  int64_t bit = 0;
  for (const uint8_t code : tensor.values<uint8_t>()) {
    packed[bit / 8] = static_cast<char>(packed[bit / 8] | (code & ((1 << bits) - 1)) << bit % 8);
    bit += bits;
  }
  return own_bytes(std::move(packed));
}

}  // namespace pdiff
