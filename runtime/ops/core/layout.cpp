#include "runtime/ops/core/layout.h"

#include <algorithm>
#include <utility>

#include "kernels/parallel.h"
#include "runtime/graph/error.h"

namespace pdiff {
namespace {

/// Merges the axes that both layouts walk as one, and leaves at least two.
std::pair<Layout, Layout> collapse_together(const Layout& a, const Layout& b) {
  Layout x{{1, 1}, {0, 0}, a.offset};
  Layout y{{1, 1}, {0, 0}, b.offset};
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    const int64_t size = a.shape[axis];
    if (size == 1) continue;
    const bool merges = x.strides.back() == a.strides[axis] * size && y.strides.back() == b.strides[axis] * size;
    if (!merges && x.shape.back() != 1) {
      x.shape.push_back(1);
      x.strides.push_back(0);
      y.strides.push_back(0);
    }
    x.shape.back() *= size;
    x.strides.back() = a.strides[axis];
    y.strides.back() = b.strides[axis];
  }
  y.shape = x.shape;
  return {std::move(x), std::move(y)};
}

template <class T>
void copy_run(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t count) {
  if (from_stride == 1 && to_stride == 1) {
    std::copy_n(from, count, to);
  } else if (from_stride == 0 && to_stride == 1) {
    std::fill_n(to, count, *from);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

/// Copies the elements with row-major indices [begin, end).
template <class T>
void copy_range(const T* from, const Layout& source, T* to, const Layout& target, int64_t begin, int64_t end) {
  const size_t last = source.shape.size() - 1;
  const int64_t cols = source.shape[last];
  const int64_t plane = cols * source.shape[last - 1];
  while (begin < end) {
    const int64_t stop = std::min(end, (begin / plane + 1) * plane);
    int64_t col = begin % cols;
    int64_t from_row = source.offset_of(begin - col);
    int64_t to_row = target.offset_of(begin - col);
    for (; begin < stop; col = 0, from_row += source.strides[last - 1], to_row += target.strides[last - 1]) {
      const int64_t count = std::min(cols - col, stop - begin);
      copy_run(from + from_row + col * source.strides[last], source.strides[last],
               to + to_row + col * target.strides[last], target.strides[last], count);
      begin += count;
    }
  }
}

}  // namespace

Layout Layout::dense(Shape shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return {std::move(shape), std::move(strides), 0};
}

bool Layout::is_dense() const {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

Layout Layout::collapsed() const {
  Layout result = collapse_together(*this, *this).first;
  result.shape.erase(result.shape.begin());
  result.strides.erase(result.strides.begin());
  return result;
}

std::optional<Layout> Layout::reshaped(const Shape& to) const {
  Layout result = dense(to);
  result.offset = offset;
  if (is_dense() || element_count(to) == 0) return result;
  Layout runs = collapsed();
  for (size_t axis = to.size(); axis-- > 0;) {
    if (runs.shape.back() == 1 && runs.shape.size() > 1) {
      runs.shape.pop_back();
      runs.strides.pop_back();
    }
    if (runs.shape.back() % to[axis] != 0) return std::nullopt;
    result.strides[axis] = runs.strides.back();
    runs.shape.back() /= to[axis];
    runs.strides.back() *= to[axis];
  }
  return result;
}

int64_t Layout::offset_of(int64_t index) const {
  int64_t result = offset;
  for (size_t axis = shape.size(); axis-- > 0 && index != 0; index /= shape[axis]) {
    result += index % shape[axis] * strides[axis];
  }
  return result;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = result[result.size() - shorter.size() + axis];
    require(size == shorter[axis] || size == 1 || shorter[axis] == 1, "shapes {} and {} do not broadcast", Listed{a},
            Listed{b});
    if (size == 1) size = shorter[axis];
  }
  return result;
}

void copy_elements(DType dtype, const std::byte* from, const Layout& from_layout, std::byte* to,
                   const Layout& to_layout) {
  constexpr int64_t kGrain = 1 << 15;
  const std::pair<Layout, Layout> layouts = collapse_together(from_layout, to_layout);
  visit_size(dtype, [&]<class T>(T) {
    kernels::parallel_for(element_count(from_layout.shape), kGrain, [&](int64_t begin, int64_t end) {
      copy_range(reinterpret_cast<const T*>(from), layouts.first, reinterpret_cast<T*>(to), layouts.second, begin, end);
    });
  });
}

Tensor materialize(const Tensor& base, const Layout& layout) {
  if (layout.is_dense() && element_count(layout.shape) > 0) return base.view(layout.shape, layout.offset);
  Tensor result(base.dtype(), layout.shape);
  copy_elements(base.dtype(), base.bytes(), layout, result.bytes(), Layout::dense(layout.shape));
  return result;
}

}  // namespace pdiff
