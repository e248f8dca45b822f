#include "kernels/rope.h"

#include "kernels/dispatch.h"
#include "kernels/row_kernels.h"
#include "kernels/spans.h"

namespace pdiff::kernels {
namespace {

void check_tables(const Rope& rope, int64_t batches) {
  require(rope.rotary_size > 0 && rope.rotary_size % 2 == 0 && rope.rotary_size <= rope.head_size,
          "the rotary size must be even and at most the head size");
  const int64_t table_rows = row_count(common_length(rope.cos.size(), rope.sin.size()), rope.rotary_size / 2);
  if (rope.positions.empty()) return require(rope.tokens <= table_rows, "the rotary tables have too few rows");
  require(std::ssize(rope.positions) == batches * rope.tokens, "each token needs one position");
  for (const int64_t position : rope.positions) {
    require(position >= 0 && position < table_rows, "a position lies outside the rotary tables");
  }
}

}  // namespace

void rotate(std::span<const float> x, std::span<float> y, const Rope& rope) {
  const int64_t rows = row_count(common_length(x.size(), y.size()), rope.head_size);
  if (rows == 0) return;
  Rope resolved = rope;
  if (resolved.rotary_size == 0) resolved.rotary_size = rope.head_size;
  check_tables(resolved, row_count(row_count(rows, rope.heads), rope.tokens));
  const auto loop = active_kernels<RowKernels>().rotate;
  fill_and_round(y.data(), {rows, rope.head_size}, rope.rounding, rope.losses,
                 [&](int64_t begin, int64_t end) { loop(resolved, x.data(), y.data(), begin, end); });
}

}  // namespace pdiff::kernels
