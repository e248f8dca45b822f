#include "runtime/io/memory_files.h"

#include <utility>

namespace pdiff {
namespace {

thread_local MemoryFiles* current = nullptr;

}  // namespace

MemoryFiles::MemoryFiles() : outer_(std::exchange(current, this)) {}
MemoryFiles::~MemoryFiles() { current = outer_; }

Bytes* MemoryFiles::file_named(const std::string& path) {
  return current != nullptr && current->files.contains(path) ? &current->files.at(path) : nullptr;
}

const MemoryFiles::SampleList* MemoryFiles::samples_named(const std::string& path) {
  return current != nullptr && current->samples.contains(path) ? &current->samples.at(path) : nullptr;
}

}  // namespace pdiff
