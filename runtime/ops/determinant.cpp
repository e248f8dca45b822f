#include <algorithm>
#include <cmath>

#include "runtime/ops/any_type.h"
#include "runtime/ops/arguments.h"

namespace pdiff {
namespace {

/// Gaussian elimination with partial pivoting. Eigen's blocked LU would give other bits on other processors.
double eliminate(std::vector<double> a, int64_t n) {
  double product = 1;
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t row = k + 1; row < n; ++row) {
      if (std::abs(a[row * n + k]) > std::abs(a[pivot * n + k])) pivot = row;
    }
    if (pivot != k) {
      std::swap_ranges(a.begin() + k * n, a.begin() + (k + 1) * n, a.begin() + pivot * n);
      product = -product;
    }
    product *= a[k * n + k];
    if (a[k * n + k] == 0) continue;
    for (int64_t row = k + 1; row < n; ++row) {
      const double factor = a[row * n + k] / a[k * n + k];
      for (int64_t column = k + 1; column < n; ++column) a[row * n + column] -= factor * a[k * n + column];
    }
  }
  return product;
}

void determinant(Op& op) {
  const Value x = args::float_input(op, 0);
  Shape shape = x.shape();
  require(x.rank() >= 2 && x.dim(-1) == x.dim(-2), "the matrices must be square, but the shape is {}", Listed{shape});
  const int64_t n = x.dim(-1);
  shape.resize(shape.size() - 2);
  const auto computation = [n](std::span<const Tensor> in, std::span<Tensor> out) {
    const double* matrix = in[0].values<double>().data();
    for (double& result : out[0].values<double>()) {
      result = eliminate({matrix, matrix + n * n}, n);
      matrix += n * n;
    }
  };
  op.set_output(math::cast(prim::compute({math::cast(x, DType::f64)}, {DType::f64, shape}, computation), x.dtype()));
}

const OpFamily kFamily{{"Det", determinant}};

}  // namespace
}  // namespace pdiff
