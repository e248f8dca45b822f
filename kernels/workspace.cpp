#include "kernels/workspace.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <new>
#include <vector>

namespace pdiff::kernels {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr size_t kSmallestBuffer = 4096;

struct AlignedDelete {
  void operator()(void* data) const { ::operator delete(data, kAlignment); }
};

struct Buffer {
  std::unique_ptr<void, AlignedDelete> data;
  size_t bytes = 0;
};

struct BufferStack {
  std::vector<Buffer> buffers;
  size_t lent = 0;
};

thread_local BufferStack stack;

}  // namespace

Workspace::Workspace(size_t bytes) {
  if (stack.lent == stack.buffers.size()) stack.buffers.emplace_back();
  Buffer& buffer = stack.buffers[stack.lent];
  if (buffer.bytes < bytes) {
    // Growing by powers of two keeps reallocation rare, and untouched pages cost nothing.
    const size_t capacity = std::bit_ceil(std::max(bytes, kSmallestBuffer));
    buffer.data.reset(::operator new(capacity, kAlignment));
    buffer.bytes = capacity;
  }
  data_ = buffer.data.get();
  ++stack.lent;
}

Workspace::~Workspace() { --stack.lent; }

}  // namespace pdiff::kernels
