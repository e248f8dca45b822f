#include <algorithm>
#include <cstdlib>
#include <limits>
#include <stdexcept>

#include "kernels/block_multiplier.h"
#include "kernels/gemm.h"
#include "kernels/work_queue.h"
#include "kernels/workspace.h"

namespace pdiff::kernels {
namespace {

// What work costs, in multiply-adds.
constexpr double kMultiplyAddsPerCycle = 16;
constexpr double kCostOfB = 24;  // to fetch and pack one element
constexpr double kCostOfA = 6;
constexpr double kCostOfC = 8;
constexpr double kCostOfTask = 4000;

/// The rows that are asked of `a`, and given to the epilogue, at once.
constexpr int64_t kBandRows = 48;

/// `count` items cut into `parts` nearly equal ranges that start at multiples of `unit`.
struct Partition {
  int64_t count = 0;
  int64_t unit = 1;
  int64_t parts = 1;

  int64_t units() const { return divide_up(count, unit); }
  int64_t start(int64_t part) const { return part == parts ? count : part * units() / parts * unit; }
  int64_t longest() const { return parts == 1 ? count : std::min(count, divide_up(units(), parts) * unit); }
};

/// A task computes one rectangle of one batch's result, over the whole depth.
struct Tasks {
  int64_t batches = 1;
  Partition rows;
  Partition cols;
  int64_t threads = 1;

  int64_t count() const { return batches * rows.parts * cols.parts; }

  double cost_of_one(int64_t depth) const {
    const auto m = static_cast<double>(rows.longest()), n = static_cast<double>(cols.longest());
    return (m * n + kCostOfB * n + kCostOfA * m) * static_cast<double>(depth) + kCostOfC * m * n + kCostOfTask;
  }

  /// Threads seldom finish together, which favours short tasks a little.
  double duration(int64_t depth) const {
    return (static_cast<double>(divide_up(count(), threads)) + 0.1) * cost_of_one(depth);
  }

  /// Calls `body(batch, block)` for each task that this thread takes.
  template <class Body>
  void take_from(WorkQueue& queue, const Body& body) const {
    while (const WorkQueue::Run run = queue.take()) {
      for (int64_t task = run.begin; task < run.end; ++task) {
        const int64_t j = task % cols.parts, i = task / cols.parts % rows.parts;
        const int64_t row = rows.start(i), col = cols.start(j);
        body(task / (cols.parts * rows.parts), Block{row, col, rows.start(i + 1) - row, cols.start(j + 1) - col});
      }
    }
  }
};

/// Cuts the result into rectangles of about `largest` at most, and further where that shares it better among threads.
Tasks plan_tasks(const Product& product, Extent tile, Extent largest) {
  Tasks coarsest{product.batches,
                 {product.m, tile.rows, divide_up(product.m, round_up(largest.rows, tile.rows))},
                 {product.n, tile.cols, divide_up(product.n, round_up(largest.cols, tile.cols))}};
  coarsest.threads =
      threads_for(static_cast<double>(coarsest.count()) * coarsest.cost_of_one(product.k) / kMultiplyAddsPerCycle);
  if (coarsest.threads == 1) return coarsest;

  Tasks best = coarsest, tried = coarsest;
  double shortest = best.duration(product.k);
  const int64_t most_rows = std::min(coarsest.rows.units(), coarsest.rows.parts + coarsest.threads - 1);
  const int64_t most_cols = std::min(coarsest.cols.units(), coarsest.cols.parts + coarsest.threads - 1);
  for (; tried.rows.parts <= most_rows; ++tried.rows.parts) {
    for (tried.cols.parts = coarsest.cols.parts; tried.cols.parts <= most_cols; ++tried.cols.parts) {
      if (const double duration = tried.duration(product.k); duration < shortest) {
        best = tried;
        shortest = duration;
      }
      if (tried.count() >= coarsest.count() + 2 * coarsest.threads) break;
    }
  }
  return best;
}

/// Whether `b` lies in memory column by column, as a weight stored [n, k] does.
bool stored_by_column(const Product& product) {
  constexpr int64_t kFitsCache = 8192;
  if (product.k * product.n <= kFitsCache) return false;
  float scratch[4];
  const ConstMatrix b = product.b(0, {0, 0, std::min<int64_t>(product.k, 2), std::min<int64_t>(product.n, 2)}, scratch);
  return std::abs(b.row_stride) < std::abs(b.col_stride) || product.n == 1;
}

/// An element may be read many times, and its losses count at the `first`.
OperandRounding counted_if(bool first, const OperandRounding& rounding) {
  return {rounding.rounding, first ? rounding.losses : nullptr};
}

/// The result of all batches, one below the other.
struct Result {
  Sums sums;
  int64_t rows = 0;
  BlockSink epilogue;

  Sums at(int64_t batch, int64_t row, int64_t col) const { return sums.at(batch * rows + row, col); }
  void finish(int64_t batch, Block block) const {
    if (epilogue) epilogue(batch, block, at(batch, block.row, block.col).floats);
  }
};

/// For few rows, whose speed is that of reading `b`: in long runs, and in blocks that stay in cache if they are
/// decoded.
void multiply_streaming(const Product& product, const BlockMultiplier& multiplier, const Result& result) {
  constexpr int64_t kBlockSize = 16384, kLongestRun = 2048, kFewestRuns = 16;
  const Tasks tasks = plan_tasks(product, {product.m, multiplier.tile().cols}, {product.m, kLongestRun});
  const bool by_column = stored_by_column(product);
  const int64_t widest = tasks.cols.longest();
  const int64_t depth = std::min(product.k, by_column ? kLongestRun : round_up(kBlockSize / widest, kFewestRuns));
  const int64_t width = by_column ? std::min(widest, round_up(kBlockSize / depth, kFewestRuns)) : widest;
  WorkQueue queue(tasks.count(), tasks.threads);
  queue.run([&] {
    const WorkspaceOf<float> a_scratch(product.m * depth), b_scratch(depth * width), open(product.m * widest);
    tasks.take_from(queue, [&](int64_t batch, Block task) {
      for (int64_t k = 0; k < product.k; k += depth) {
        const int64_t step = std::min(depth, product.k - k);
        const ConstMatrix a = product.a(batch, {0, k, product.m, step}, a_scratch.data());
        for (int64_t col = task.col; col < task.col + task.cols; col += width) {
          const int64_t cols = std::min(width, task.col + task.cols - col);
          const ConstMatrix b = product.b(batch, {k, col, step, cols}, b_scratch.data());
          multiplier.add_unpacked(a, b, result.at(batch, 0, col).floats, {open.data() + col - task.col, widest},
                                  {product.m, cols, step}, k, counted_if(col == 0, product.a_rounding),
                                  product.b_rounding);
        }
      }
      result.finish(batch, task);
    });
  });
}

/// Up to this many rows, fetching and packing `b` takes much of a product's time.
constexpr int64_t kFewRows = 256;

/// The columns of `b` that are packed at once. With the depth of a step, they take half of a 512 KiB L2.
constexpr int64_t kPackedCols = 256;

/// Where a thread's next block of `b` will lie, if the source gave `values` for `block` in place.
Lookahead block_after(const Product& product, Block block, ConstMatrix values) {
  const bool deeper = block.row + block.rows < product.k;
  if (!deeper && block.col + block.cols == product.n) return {};
  const int64_t start =
      deeper ? block.rows * values.row_stride : block.cols * values.col_stride - block.row * values.row_stride;
  if (values.col_stride == 1) return {values.data, start, values.row_stride, block.rows, block.cols};
  if (values.row_stride == 1) return {values.data, start, values.col_stride, block.cols, block.rows};
  return {};
}

/// The share of a lookahead that goes with rows [begin, end) out of `rows`.
Lookahead share_of(Lookahead ahead, int64_t begin, int64_t end, int64_t rows) {
  if (ahead.runs == 0) return ahead;
  const int64_t first = ahead.runs * begin / rows;
  ahead.start += first * ahead.stride;
  ahead.runs = ahead.runs * end / rows - first;
  return ahead;
}

void multiply_packed(const Product& product, const BlockMultiplier& multiplier, const Result& result) {
  // Bounds the 64-bit sums that a task keeps between its steps.
  constexpr int64_t kMostExactRows = 1024;
  const int64_t depth = multiplier.step_depth();
  const bool own_integers = multiplier.exact() && result.sums.integers == nullptr && depth < product.k;
  const Tasks tasks = plan_tasks(product, multiplier.tile(), {own_integers ? kMostExactRows : product.m, kPackedCols});
  const Extent largest{tasks.rows.longest(), tasks.cols.longest()};
  WorkQueue queue(tasks.count(), tasks.threads);
  queue.run([&] {
    const WorkspaceOf<float> scratch(depth * std::max(largest.cols, std::min(kBandRows, largest.rows)));
    const WorkspaceOf<std::byte> packed(multiplier.packed_bytes({depth, largest.cols}));
    const WorkspaceOf<int64_t> integers(own_integers ? largest.rows * largest.cols : 0);
    tasks.take_from(queue, [&](int64_t batch, Block task) {
      Sums sums = result.at(batch, task.row, task.col);
      if (own_integers) sums = {sums.floats, integers.data(), task.cols};
      const OperandRounding a_rounding = counted_if(task.col == 0, product.a_rounding);
      const OperandRounding b_rounding = counted_if(task.row == 0, product.b_rounding);
      for (int64_t k = 0; k < product.k; k += depth) {
        const int64_t step = std::min(depth, product.k - k);
        const Block b{k, task.col, step, task.cols};
        const ConstMatrix values = product.b(batch, b, scratch.data());
        multiplier.pack(values, b.extent(), packed.data(), b_rounding);
        const bool look_ahead = task.rows <= kFewRows && values.data != scratch.data();
        const Lookahead ahead = look_ahead ? block_after(product, b, values) : Lookahead{};
        for (int64_t row = 0; row < task.rows; row += kBandRows) {
          const int64_t rows = std::min(kBandRows, task.rows - row);
          const ConstMatrix a = product.a(batch, {task.row + row, k, rows, step}, scratch.data());
          multiplier.add(a, packed.data(), sums.at(row, 0), {rows, task.cols, step}, k,
                         share_of(ahead, row, row + rows, task.rows), a_rounding);
          if (k + step == product.k) result.finish(batch, {task.row + row, task.col, rows, task.cols});
        }
      }
    });
  });
}

void write_empty_sums(const Product& product, const Result& result) {
  for (int64_t batch = 0; batch < product.batches; ++batch) {
    for (int64_t row = 0; row < product.m; row += kBandRows) {
      const int64_t rows = std::min(kBandRows, product.m - row);
      const Sums sums = result.at(batch, row, 0);
      if (sums.integers != nullptr) std::fill_n(sums.integers, rows * product.n, 0);
      if (sums.floats.data != nullptr) std::fill_n(sums.floats.data, rows * product.n, 0.0F);
      result.finish(batch, {row, 0, rows, product.n});
    }
  }
}

Block transposed(Block block) { return {block.col, block.row, block.cols, block.rows}; }

/// One column lies in memory as one row does, and a row fills the vectors.
void multiply_column(const Product& product, const BlockMultiplier& multiplier, const Result& result) {
  const auto a = [&](int64_t batch, Block block, float* scratch) {
    return product.b(batch, transposed(block), scratch).transposed();
  };
  const auto b = [&](int64_t batch, Block block, float* scratch) {
    return product.a(batch, transposed(block), scratch).transposed();
  };
  const auto finish = [&](int64_t batch, Block block, Matrix) { result.finish(batch, transposed(block)); };
  multiply_streaming({product.batches, 1, product.m, product.k, a, b, {}, product.b_rounding, product.a_rounding},
                     multiplier, {{{result.sums.floats.data, product.m}}, 1, finish});
}

void multiply_into(const Product& product, const Result& result) {
  if (product.batches == 0 || product.m == 0 || product.n == 0) return;
  if (product.k == 0) return write_empty_sums(product, result);
  const BlockMultiplier multiplier(product.summation, product.k);
  if (product.m > 1 && product.n == 1 && multiplier.streams(1)) return multiply_column(product, multiplier, result);
  if (multiplier.streams(product.m)) return multiply_streaming(product, multiplier, result);
  multiply_packed(product, multiplier, result);
}

}  // namespace

void multiply(const Product& product, float* c, BlockSink epilogue) {
  multiply_into(product, {{{c, product.n}}, product.m, epilogue});
}

void multiply(const Product& product, int64_t* c) {
  if (product.summation.kind != Summation::Kind::exact) {
    throw std::invalid_argument("Only an exact summation gives integers");
  }
  multiply_into(product, {{{}, c, product.n}, product.m, {}});
}

}  // namespace pdiff::kernels
