#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

#include "kernels/counts.h"

namespace pdiff::kernels {

/// Uninitialized floats, aligned and on huge pages as the runtime's tensors are.
class Floats : public std::span<float> {
 public:
  explicit Floats(int64_t count) {
    constexpr int64_t kHugePage = 2 << 20;
    const int64_t bytes = round_up(count * int64_t{sizeof(float)}, kHugePage);
    memory_.reset(std::aligned_alloc(kHugePage, bytes));
#ifdef MADV_HUGEPAGE
    madvise(memory_.get(), bytes, MADV_HUGEPAGE);
#endif
    span::operator=({static_cast<float*>(memory_.get()), static_cast<size_t>(count)});
  }

 private:
  std::unique_ptr<void, void (*)(void*)> memory_{nullptr, std::free};
};

}  // namespace pdiff::kernels
