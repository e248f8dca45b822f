#pragma once

#include <cstddef>
#include <cstdint>

namespace pdiff::kernels {

/// Borrows uninitialized, cache-aligned memory from the calling thread, which keeps it for the next borrower.
/// Loans nest, so a thread that picks up other work while it waits cannot overwrite one.
class Workspace {
 public:
  explicit Workspace(size_t bytes);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  void* data() const { return data_; }

 private:
  void* data_;
};

template <class T>
class WorkspaceOf : private Workspace {
 public:
  explicit WorkspaceOf(int64_t count) : Workspace(static_cast<size_t>(count) * sizeof(T)) {}

  T* data() const { return static_cast<T*>(Workspace::data()); }
};

}  // namespace pdiff::kernels
