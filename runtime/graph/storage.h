#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace pdiff {

/// Keeps a tensor's bytes alive.
class Storage {
 public:
  virtual ~Storage() = default;

  /// Announces a read, so that a mapped file can bound how much of it stays resident.
  virtual void will_read(const std::byte* /*data*/, int64_t /*bytes*/) const {}
};

struct Allocation {
  std::shared_ptr<const Storage> storage;
  std::byte* data = nullptr;
};

/// Uninitialized, cache-line-aligned memory. Large buffers are reused, so a steady state has no page faults.
/// Throws where the live total would pass the memory limit.
Allocation allocate(int64_t bytes);

/// The limit on live tensor bytes. It starts as the machine's physical memory.
int64_t memory_limit();
void set_memory_limit(int64_t bytes);

/// The most tensor bytes that were live at once since the last call.
int64_t take_peak_memory();

}  // namespace pdiff
