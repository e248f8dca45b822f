#pragma once

#include <cstdint>

#include "kernels/function_ref.h"

namespace pdiff::kernels {

/// Limits the threads that kernels use; 0 means one per core.
void set_thread_count(int threads);
int thread_count();
/// Which of them is calling.
int thread_index();

/// Calls `body(begin, end)` on disjoint ranges that cover [0, count). Up to `grain` items run on the calling thread.
/// Where the ranges split varies, so no result may depend on it.
void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);

}  // namespace pdiff::kernels
