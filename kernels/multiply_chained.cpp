#include <algorithm>
#include <cstddef>

#include "kernels/attention.h"
#include "kernels/block_multiplier.h"
#include "kernels/work_queue.h"
#include "kernels/workspace.h"

namespace pdiff::kernels {
namespace {

/// The right operand of many products, packed whole, in blocks that stay in L2 while a band of rows passes.
class PackedOperand {
 public:
  PackedOperand(const Summation& summation, Extent extent, int64_t all_rows, int64_t band_rows)
      : multiplier_(summation, std::max<int64_t>(extent.rows, 1)),
        extent_(extent),
        streams_(multiplier_.streams(all_rows)),
        block_{multiplier_.step_depth(), std::min(kBlockCols, extent.cols)},
        block_bytes_(multiplier_.packed_bytes(block_)),
        packed_(streams_ ? 0 : block_bytes_ * divide_up(extent.rows, block_.rows) * divide_up(extent.cols, kBlockCols)),
        integers_(multiplier_.exact() && block_.rows < extent.rows ? band_rows * block_.cols : 0) {}

  void set(ConstMatrix b) {
    b_ = b;
    if (streams_) return;
    for_each_block(
        [&](Block block, std::byte* packed) { multiplier_.pack(b.at(block.row, block.col), block.extent(), packed); });
  }

  void multiply(ConstMatrix a, int64_t rows, Matrix result) const {
    if (extent_.rows == 0 || extent_.cols == 0) {
      for (int64_t row = 0; row < rows; ++row) std::fill_n(result.at(row, 0).data, extent_.cols, 0.0F);
    } else if (streams_) {
      const WorkspaceOf<float> open(rows * extent_.cols);
      multiplier_.add_unpacked(a, b_, result, {open.data(), extent_.cols}, {rows, extent_.cols, extent_.rows}, 0);
    } else {
      int64_t* integers = block_.rows < extent_.rows && multiplier_.exact() ? integers_.data() : nullptr;
      for_each_block([&](Block block, const std::byte* packed) {
        multiplier_.add(a.at(0, block.row), packed, {result.at(0, block.col), integers, block_.cols},
                        {rows, block.cols, block.rows}, block.row);
      });
    }
  }

 private:
  static constexpr int64_t kBlockCols = 512;

  template <class Visit>
  void for_each_block(const Visit& visit) const {
    std::byte* packed = packed_.data();
    for (int64_t col = 0; col < extent_.cols; col += block_.cols) {
      for (int64_t row = 0; row < extent_.rows; row += block_.rows, packed += block_bytes_) {
        visit({row, col, std::min(block_.rows, extent_.rows - row), std::min(block_.cols, extent_.cols - col)}, packed);
      }
    }
  }

  BlockMultiplier multiplier_;
  Extent extent_;
  bool streams_;
  Extent block_;
  int64_t block_bytes_;
  WorkspaceOf<std::byte> packed_;
  WorkspaceOf<int64_t> integers_;
  ConstMatrix b_;
};

/// Enough rows to pay for reading K and V again, and few enough for their scores to stay in L2.
int64_t band_rows(const ChainedProduct& product) {
  constexpr int64_t kScores = 49152, kStep = 6;
  const int64_t fitting = kScores / std::max<int64_t>(product.keys, 1) / kStep * kStep;
  return std::min(product.queries, std::clamp<int64_t>(fitting, 24, 96));
}

/// Long rows start on cache lines, an odd number apart, so that they spread over the cache's sets.
int64_t score_stride(int64_t keys) {
  constexpr int64_t kLine = 16;
  return keys <= 8 * kLine ? keys : (divide_up(keys, kLine) | 1) * kLine;
}

}  // namespace

void multiply_chained(const ChainedProduct& product, int64_t begin, int64_t end, float* out) {
  if (begin >= end) return;
  const int64_t band = band_rows(product), bands_per_head = divide_up(product.queries, band);
  const auto band_of = [&](int64_t row) {
    return row / product.queries * bands_per_head + row % product.queries / band;
  };
  const int64_t first_band = band_of(begin), bands = band_of(end - 1) + 1 - first_band;

  const auto cycles_per_band = static_cast<double>(product.keys * (product.depth + product.value_depth + 32)) *
                               static_cast<double>(band + 8) / 16;
  WorkQueue queue(bands, threads_for(static_cast<double>(bands) * cycles_per_band));
  queue.run([&] {
    PackedOperand k(product.score_summation, {product.depth, product.keys}, product.queries, band);
    PackedOperand v(product.value_summation, {product.keys, product.value_depth}, product.queries, band);
    const WorkspaceOf<float> scores(band * score_stride(product.keys));
    int64_t current_head = -1;
    ConstMatrix q;
    while (const WorkQueue::Run run = queue.take()) {
      for (int64_t index = first_band + run.begin; index < first_band + run.end; ++index) {
        const int64_t head = index / bands_per_head, head_row = head * product.queries;
        if (head != current_head) {
          k.set(product.k(head));
          v.set(product.v(head));
          q = product.q(head);
          current_head = head;
        }
        const int64_t band_row = index % bands_per_head * band, row = std::max(band_row, begin - head_row);
        const int64_t rows = std::min({band_row + band, product.queries, end - head_row}) - row;
        const Matrix weights{scores.data(), score_stride(product.keys)};
        k.multiply(q.at(row, 0), rows, weights);
        if (product.weigh && product.keys > 0) product.weigh(head, {row, 0, rows, product.keys}, weights);
        v.multiply(weights, rows, Matrix{out, product.value_depth}.at(head_row + row, 0));
      }
    }
  });
}

}  // namespace pdiff::kernels
