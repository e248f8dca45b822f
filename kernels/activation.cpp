#include "kernels/activation.h"

#include "kernels/spans.h"

namespace pdiff::kernels {

void apply_unary(UnaryOp op, std::span<const float> x, std::span<float> y) {
  parallel_elements(common_length(x.size(), y.size()), [&](int64_t begin, int64_t end) {
    unary_tile(op, {x.data() + begin}, {y.data() + begin}, {1, end - begin});
  });
}

void softmax(std::span<const float> x, std::span<float> y, int64_t width) {
  const int64_t rows = row_count(common_length(x.size(), y.size()), width);
  parallel_rows(rows, width, [&](int64_t begin, int64_t end) {
    softmax_tile({x.data() + begin * width, width}, {y.data() + begin * width, width}, {end - begin, width});
  });
}

}  // namespace pdiff::kernels
