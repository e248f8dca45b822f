#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace pdiff {

/// A file that appears whole at `commit`, or not at all. It never replaces a model, sidecar or sample file in use.
/// A pipe or device is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  int64_t size() const { return size_; }
  void commit();

 private:
  void check(bool succeeded) const;

  std::string path_;
  std::string target_;                    // with links resolved
  std::string temporary_;                 // empty where nothing is left to rename
  std::optional<std::string> in_memory_;  // the content so far, for one of MemoryFiles
  int descriptor_ = -1;
  int64_t size_ = 0;
};

/// Writes the file whole or leaves what was there.
void write_file(const std::string& path, std::string_view content);

}  // namespace pdiff
