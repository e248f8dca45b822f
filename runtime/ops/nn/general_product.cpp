#include <Eigen/Core>

#include "kernels/parallel.h"
#include "runtime/graph/convert.h"
#include "runtime/ops/core/layout.h"
#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/support.h"

namespace pdiff::nn {
namespace {

/// Adds scaled rows in order of k. Eigen's own product would block the sum by this CPU's cache sizes.
template <class T>
void multiply_rows(const Tensor& a, const Layout& a_batches, const Tensor& b, const Layout& b_batches, Tensor& c) {
  using Row = Eigen::Array<T, Eigen::Dynamic, 1>;
  const int64_t m = a.shape()[a.rank() - 2];
  const int64_t k = a.shape().back();
  const int64_t n = b.shape().back();
  kernels::parallel_for(c.size() / n, 1 + 32768 / (k * n + 1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* left = a.values<T>().data() + (a_batches.offset_of(row / m) * m + row % m) * k;
      const T* right = b.values<T>().data() + b_batches.offset_of(row / m) * k * n;
      Eigen::Map<Row> sum(c.values<T>().data() + row * n, n);
      sum.setZero();
      for (int64_t i = 0; i < k; ++i) sum += left[i] * Eigen::Map<const Row>(right + i * n, n);
    }
  });
}

/// Which matrix of `x` each batch of the result reads.
Layout batch_layout(Value x, const Shape& batches) {
  Shape own = dims(x, 0, x.rank() - 2);
  own.insert(own.begin(), batches.size() - own.size(), 1);
  Layout layout = Layout::dense(own);
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] == 1) layout.strides[axis] = 0;
  }
  layout.shape = batches;
  return layout;
}

}  // namespace

Value general_product(Value a, Value b) {
  const DType dtype = a.dtype();
  require(dtype == DType::f64 || is_integer(dtype), "cannot multiply matrices of {}", name_of(dtype));
  const Shape batches = broadcast_shapes(dims(a, 0, a.rank() - 2), dims(b, 0, b.rank() - 2));
  return prim::compute({a, b}, {dtype, joined(batches, {a.dim(-2), b.dim(-1)})},
                       [left = batch_layout(a, batches), right = batch_layout(b, batches)](auto in, auto out) {
                         if (out[0].dtype() == DType::f64)
                           return multiply_rows<double>(in[0], left, in[1], right, out[0]);
                         Tensor sums(DType::u64, out[0].shape());
                         multiply_rows<uint64_t>(convert(in[0], DType::u64), left, convert(in[1], DType::u64), right,
                                                 sums);
                         const Tensor wrapped = convert(sums, out[0].dtype());
                         std::copy_n(wrapped.bytes(), wrapped.byte_size(), out[0].bytes());
                       });
}

}  // namespace pdiff::nn
