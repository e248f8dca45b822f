#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/graph/dtype.h"
#include "runtime/graph/storage.h"

namespace pdiff {

using Shape = std::vector<int64_t>;

inline constexpr int64_t kMaxRank = 32;

/// Throws for a negative size, a rank above kMaxRank, or sizes whose product (zeros aside) passes 2^48.
int64_t element_count(std::span<const int64_t> shape);

struct TensorType {
  DType dtype = DType::undefined;
  Shape shape;

  bool operator==(const TensorType&) const = default;
};

/// Dense, row-major elements. Copies share them, so write only to a tensor that you have just made.
class Tensor {
 public:
  Tensor() = default;
  /// Uninitialized.
  Tensor(DType dtype, Shape shape);
  /// Over bytes that `storage` keeps alive, aligned for the type.
  Tensor(DType dtype, Shape shape, std::shared_ptr<const Storage> storage, const std::byte* data);

  static Tensor zeros(DType dtype, Shape shape);
  static Tensor of_floats(Shape shape, const std::vector<float>& values);
  static Tensor of_ints(Shape shape, const std::vector<int64_t>& values);

  bool defined() const { return type_.dtype != DType::undefined; }
  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t rank() const { return std::ssize(type_.shape); }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * size_of(dtype()); }

  const std::byte* bytes() const { return data_; }
  std::byte* bytes() { return data_; }

  /// `T` is the type that `visit_storage` or `visit_size` gives.
  template <class T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(data_), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> values() {
    return {reinterpret_cast<T*>(data_), static_cast<size_t>(size_)};
  }

  /// The elements from `offset` on, in another shape, without a copy.
  Tensor view(Shape shape, int64_t offset = 0) const;

  void will_read() const { storage_->will_read(data_, byte_size()); }

 private:
  TensorType type_;
  int64_t size_ = 0;
  std::shared_ptr<const Storage> storage_;
  std::byte* data_ = nullptr;
};

}  // namespace pdiff
