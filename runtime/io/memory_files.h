#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/io/tensor_files.h"

namespace pdiff {

/// While it lives, its names stand for data in memory wherever this thread reads or writes a path.
class MemoryFiles {
 public:
  struct SampleList {
    int64_t count = 0;
    std::function<std::vector<NamedTensor>(int64_t index)> get;
  };

  MemoryFiles();
  MemoryFiles(const MemoryFiles&) = delete;
  MemoryFiles& operator=(const MemoryFiles&) = delete;
  ~MemoryFiles();

  /// Null for any other path.
  static Bytes* file_named(const std::string& path);
  static const SampleList* samples_named(const std::string& path);

  std::map<std::string, Bytes> files;  // writing one replaces its bytes
  std::map<std::string, SampleList> samples;

 private:
  MemoryFiles* outer_;
};

}  // namespace pdiff
