#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "kernels/function_ref.h"
#include "kernels/parallel.h"

namespace pdiff::kernels {

/// How many threads are worth waking for a job of about `cycles`.
inline int64_t threads_for(double cycles) {
  constexpr double kCyclesPerThread = 16384;
  if (cycles < 2 * kCyclesPerThread) return 1;
  return static_cast<int64_t>(std::min<double>(thread_count(), cycles / kCyclesPerThread));
}

/// Hands out the items [0, count) in order, in ever shorter runs, to workers that keep state between their runs.
class WorkQueue {
 public:
  WorkQueue(int64_t count, int64_t workers) : count_(count), workers_(std::min(count, workers)) {}

  /// Calls `work` on each worker's thread.
  void run(FunctionRef<void()> work) const {
    parallel_for(workers_, 1, [&](int64_t, int64_t) { work(); });
  }

  struct Run {
    int64_t begin = 0;
    int64_t end = 0;

    explicit operator bool() const { return begin < end; }
  };

  /// The next run, which is empty once all are taken.
  Run take() {
    int64_t begin = next_.load(std::memory_order_relaxed);
    while (begin < count_) {
      const int64_t end = workers_ == 1 ? count_ : begin + std::max<int64_t>((count_ - begin) / (2 * workers_), 1);
      if (next_.compare_exchange_weak(begin, end, std::memory_order_relaxed)) return {begin, end};
    }
    return {};
  }

 private:
  int64_t count_;
  int64_t workers_;
  std::atomic<int64_t> next_ = 0;
};

}  // namespace pdiff::kernels
