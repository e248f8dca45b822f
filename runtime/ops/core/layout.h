#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/graph/tensor.h"

namespace pdiff {

/// Where the elements of a view lie in a dense buffer. Strides count elements and may be zero or negative.
struct Layout {
  Shape shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;

  static Layout dense(Shape shape);

  /// Whether the elements are adjacent and in row-major order, at any offset.
  bool is_dense() const;
  /// The same walk over the fewest axes: at least one.
  Layout collapsed() const;
  /// The same elements in another shape, if strides can express that.
  std::optional<Layout> reshaped(const Shape& to) const;
  /// The offset of the element with this row-major index.
  int64_t offset_of(int64_t index) const;
};

/// The shape that NumPy's rules give two operands. Throws if there is none.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Copies between two layouts of one shape, on all threads.
void copy_elements(DType dtype, const std::byte* from, const Layout& from_layout, std::byte* to,
                   const Layout& to_layout);

/// The view's elements as a dense tensor: shared where they already are one.
Tensor materialize(const Tensor& base, const Layout& layout);

}  // namespace pdiff
