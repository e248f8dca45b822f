#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/io/atomic_file.h"

struct archive;

namespace pdiff {

/// Walks a zip or tar archive, which may be compressed, from its start.
class ArchiveReader {
 public:
  struct Member {
    std::string path;
    std::string same_as;  // an earlier member, where this is a hard link
    bool is_symlink = false;
    int64_t size = 0;  // as declared
  };

  /// The bytes must outlive the reader.
  explicit ArchiveReader(std::string_view bytes);

  /// Moves to the next member that is no folder. False at the end.
  bool next(Member& member);
  /// Hands over the current member in pieces.
  void read(const std::function<void(std::string_view)>& consume);

 private:
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

/// Writes an uncompressed archive. A zip gets Zip64 fields where sizes need them.
class ArchiveWriter {
 public:
  enum class Format { zip, tar };

  ArchiveWriter(const std::string& path, Format format);

  void add(const std::string& name, const std::vector<std::string_view>& pieces);
  void commit();

 private:
  void check(bool succeeded) const;

  AtomicFile file_;
  std::string error_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace pdiff
