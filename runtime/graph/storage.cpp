#include "runtime/graph/storage.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <new>
#include <utility>

#include "kernels/counts.h"
#include "runtime/graph/error.h"

namespace pdiff {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kUnit = 64 << 10;  // whole pages on every system
#ifdef PDIFF_SANITIZE
constexpr int64_t kPooledFrom = INT64_MAX;  // the sanitizer guards only what it allocates
#else
constexpr int64_t kPooledFrom = kUnit;  // below this, the C library's allocator already reuses memory
#endif
constexpr std::align_val_t kCacheLine{64};

/// Cuts large buffers from mapped regions and joins them again when they are freed, so that pages which one size of
/// tensor has touched serve every other.
class Arena {
 public:
  std::byte* take(int64_t bytes) {
    auto fit = std::ranges::find_if(idle_, [&](const auto& block) { return block.second >= bytes; });
    if (fit == idle_.end()) fit = grow(bytes);
    const auto [data, size] = *fit;
    idle_.erase(fit);
    if (size > bytes) idle_.emplace(data + bytes, size - bytes);
    return data;
  }

  void give_back(std::byte* data, int64_t bytes) {
    auto block = idle_.emplace(data, bytes).first;
    if (block != idle_.begin() && std::prev(block)->first + std::prev(block)->second == data) --block;
    for (auto next = std::next(block); next != idle_.end() && block->first + block->second == next->first;) {
      block->second += next->second;
      next = idle_.erase(next);
    }
  }

  void unmap_idle(int64_t from_bytes) {
    std::erase_if(
        idle_, [&](const auto& block) { return block.second >= from_bytes && munmap(block.first, block.second) == 0; });
  }

 private:
  using Blocks = std::map<std::byte*, int64_t>;

  Blocks::iterator grow(int64_t bytes) {
    constexpr int64_t kHugePage = 2 * kMiB;
    constexpr int64_t kRegion = 512 * kMiB;  // address space only, until it is touched
    unmap_idle(kRegion / 16);                // too small for the sizes that now occur
    const int64_t size = round_up(std::max(bytes, kRegion), kHugePage);
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(data != MAP_FAILED, "out of memory for a tensor of {} MiB", bytes / kMiB);
#ifdef MADV_HUGEPAGE
    madvise(data, size, MADV_HUGEPAGE);
#endif
    return idle_.emplace(static_cast<std::byte*>(data), size).first;
  }

  Blocks idle_;
};

class Pool {
 public:
  std::byte* take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    require(bytes <= limit_ - live_, "a tensor of {} MiB does not fit in the memory limit of {} MiB", bytes / kMiB,
            limit_ / kMiB);
    void* data = bytes < kPooledFrom ? ::operator new(bytes, kCacheLine) : arena_.take(round_up(bytes, kUnit));
    live_ += bytes;
    peak_ = std::max(peak_, live_);
    return static_cast<std::byte*>(data);
  }

  void give_back(std::byte* data, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    live_ -= bytes;
    bytes < kPooledFrom ? ::operator delete(data, kCacheLine) : arena_.give_back(data, round_up(bytes, kUnit));
  }

  int64_t limit() const { return limit_; }
  void set_limit(int64_t bytes) { limit_ = bytes; }

  int64_t take_peak() {
    const std::lock_guard lock(mutex_);
    return std::exchange(peak_, live_);
  }

 private:
  std::mutex mutex_;
  Arena arena_;
  int64_t live_ = 0;
  int64_t peak_ = 0;
  int64_t limit_ = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
};

Pool& pool() {
  static auto* const instance = new Pool;  // never destroyed: tensors may outlive static objects
  return *instance;
}

class PooledStorage : public Storage {
 public:
  explicit PooledStorage(int64_t bytes) : data_(pool().take(bytes)), bytes_(bytes) {}
  PooledStorage(const PooledStorage&) = delete;
  PooledStorage& operator=(const PooledStorage&) = delete;
  ~PooledStorage() override { pool().give_back(data_, bytes_); }

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  int64_t bytes_;
};

}  // namespace

Allocation allocate(int64_t bytes) {
  auto storage = std::make_shared<const PooledStorage>(bytes);
  std::byte* data = storage->data();
  return {std::move(storage), data};
}

int64_t memory_limit() { return pool().limit(); }
void set_memory_limit(int64_t bytes) { pool().set_limit(bytes); }
int64_t take_peak_memory() { return pool().take_peak(); }

}  // namespace pdiff
