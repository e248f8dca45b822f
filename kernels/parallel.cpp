#include "kernels/parallel.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <optional>

namespace pdiff::kernels {

using tbb::global_control;

void set_thread_count(int threads) {
  static std::optional<global_control> limit;
  limit.reset();
  if (threads > 0) limit.emplace(global_control::max_allowed_parallelism, threads);
}

int thread_count() { return static_cast<int>(global_control::active_value(global_control::max_allowed_parallelism)); }

int thread_index() { return std::max(tbb::this_task_arena::current_thread_index(), 0); }

void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  if (count <= grain) return body(0, count);
  tbb::parallel_for(tbb::blocked_range<int64_t>(0, count, std::max<int64_t>(grain, 1)),
                    [&](const tbb::blocked_range<int64_t>& range) { body(range.begin(), range.end()); });
}

}  // namespace pdiff::kernels
