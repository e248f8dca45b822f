#include "runtime/graph/storage.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <new>
#include <utility>

#include "runtime/graph/error.h"

namespace pdiff {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kPooledFrom = 64 << 10;  // below this, the C library's allocator already reuses memory
constexpr int64_t kHugePage = 2 * kMiB;
constexpr std::align_val_t kCacheLine{64};

class Pool {
 public:
  struct Buffer {
    std::byte* data;
    int64_t capacity;
  };

  Buffer take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    require(bytes <= limit_ - live_, "a tensor of {} MiB does not fit in the memory limit of {} MiB", bytes / kMiB,
            limit_ / kMiB);
    const Buffer buffer = bytes < kPooledFrom
                              ? Buffer{static_cast<std::byte*>(::operator new(bytes, kCacheLine)), bytes}
                              : reuse_or_map(bytes);
    live_ += buffer.capacity;
    peak_ = std::max(peak_, live_);
    return buffer;
  }

  void give_back(Buffer buffer) {
    const std::lock_guard lock(mutex_);
    live_ -= buffer.capacity;
    if (buffer.capacity < kPooledFrom) return ::operator delete(buffer.data, kCacheLine);
    // Ahead of its equals: the buffer freed last is the likeliest to be in cache.
    idle_.emplace_hint(idle_.lower_bound(buffer.capacity), buffer.capacity, buffer.data);
    idle_bytes_ += buffer.capacity;
  }

  int64_t limit() const { return limit_; }
  void set_limit(int64_t bytes) { limit_ = bytes; }

  int64_t take_peak() {
    const std::lock_guard lock(mutex_);
    return std::exchange(peak_, live_);
  }

 private:
  Buffer reuse_or_map(int64_t bytes) {
    if (const auto fit = idle_.lower_bound(bytes); fit != idle_.end() && fit->first <= 2 * bytes) return remove(fit);
    // Idle buffers of sizes that no longer occur must not pile up.
    const int64_t peak = std::max(peak_, live_ + bytes);
    while (!idle_.empty() && live_ + bytes + idle_bytes_ > peak + peak / 2 + 32 * kMiB) {
      const Buffer stale = remove(std::prev(idle_.end()));
      munmap(stale.data, stale.capacity);
    }
    const int64_t unit = bytes >= kHugePage ? kHugePage : kPooledFrom;
    const int64_t capacity = (bytes + unit - 1) / unit * unit;
    void* data = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(data != MAP_FAILED, "out of memory for a tensor of {} MiB", bytes / kMiB);
#ifdef MADV_HUGEPAGE
    madvise(data, capacity, MADV_HUGEPAGE);
#endif
    return {static_cast<std::byte*>(data), capacity};
  }

  Buffer remove(std::multimap<int64_t, std::byte*>::iterator entry) {
    const Buffer buffer{entry->second, entry->first};
    idle_bytes_ -= buffer.capacity;
    idle_.erase(entry);
    return buffer;
  }

  std::mutex mutex_;
  std::multimap<int64_t, std::byte*> idle_;
  int64_t idle_bytes_ = 0;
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
  explicit PooledStorage(int64_t bytes) : buffer_(pool().take(bytes)) {}
  PooledStorage(const PooledStorage&) = delete;
  PooledStorage& operator=(const PooledStorage&) = delete;
  ~PooledStorage() override { pool().give_back(buffer_); }

  std::byte* data() const { return buffer_.data; }

 private:
  Pool::Buffer buffer_;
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
