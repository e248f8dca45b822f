#include "runtime/graph/tensor.h"

#include <algorithm>
#include <utility>

#include "runtime/graph/error.h"

namespace pdiff {
namespace {

template <class T>
Tensor filled(DType dtype, Shape shape, const std::vector<T>& values) {
  Tensor tensor(dtype, std::move(shape));
  require(tensor.size() == std::ssize(values), "{} values do not fill shape {}", values.size(), Listed{tensor.shape()});
  std::copy(values.begin(), values.end(), tensor.values<T>().begin());
  return tensor;
}

}  // namespace

int64_t element_count(std::span<const int64_t> shape) {
  constexpr int64_t kMaxElements = int64_t{1} << 48;
  require(std::ssize(shape) <= kMaxRank, "rank {} is above the limit of {}", shape.size(), kMaxRank);
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    require(size >= 0, "shape {} has a negative size", Listed{shape});
    empty |= size == 0;
    const bool overflows = __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count);
    require(!overflows && count <= kMaxElements, "shape {} has too many elements", Listed{shape});
  }
  return empty ? 0 : count;
}

Tensor::Tensor(DType dtype, Shape shape) : type_{dtype, std::move(shape)}, size_(element_count(type_.shape)) {
  Allocation allocation = allocate(byte_size());
  storage_ = std::move(allocation.storage);
  data_ = allocation.data;
}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<const Storage> storage, const std::byte* data)
    : type_{dtype, std::move(shape)},
      size_(element_count(type_.shape)),
      storage_(std::move(storage)),
      data_(const_cast<std::byte*>(data)) {}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  std::fill_n(tensor.bytes(), tensor.byte_size(), std::byte{0});
  return tensor;
}

Tensor Tensor::of_floats(Shape shape, const std::vector<float>& values) {
  return filled(DType::f32, std::move(shape), values);
}

Tensor Tensor::of_ints(Shape shape, const std::vector<int64_t>& values) {
  return filled(DType::i64, std::move(shape), values);
}

Tensor Tensor::view(Shape shape, int64_t offset) const {
  require(offset >= 0 && offset + element_count(shape) <= size_, "shape {} does not fit in a tensor of shape {}",
          Listed{shape}, Listed{this->shape()});
  return {dtype(), std::move(shape), storage_, data_ + offset * size_of(dtype())};
}

}  // namespace pdiff
