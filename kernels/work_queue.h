#pragma once

#include <algorithm>
#include <array>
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

/// Hands out the items [0, count) to workers that keep state between them. A thread starts on the same share of each
/// job, where it finds the last job's results in its own cache, and then helps with the others.
class WorkQueue {
 public:
  WorkQueue(int64_t count, int64_t workers)
      : workers_(std::min(count, workers)), share_count_(std::min(workers_, kMostShares)) {
    for (int64_t i = 0; i < share_count_; ++i) {
      shares_[i].next.store(count * i / share_count_, std::memory_order_relaxed);
      shares_[i].end = count * (i + 1) / share_count_;
    }
  }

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
    const int64_t own = workers_ == 1 ? 0 : thread_index();
    for (int64_t i = 0; i < share_count_; ++i) {
      Share& share = shares_[(own + i) % share_count_];
      int64_t begin = share.next.load(std::memory_order_relaxed);
      while (begin < share.end) {
        const int64_t end = workers_ == 1 ? share.end : begin + std::max<int64_t>((share.end - begin) / 4, 1);
        if (share.next.compare_exchange_weak(begin, end, std::memory_order_relaxed)) return {begin, end};
      }
    }
    return {};
  }

 private:
  static constexpr int64_t kMostShares = 32;

  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  int64_t workers_;
  int64_t share_count_;
  std::array<Share, kMostShares> shares_;
};

}  // namespace pdiff::kernels
