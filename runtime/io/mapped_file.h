#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "runtime/graph/storage.h"

namespace pdiff {

/// Read-only bytes, and what keeps them alive.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const Storage> storage;
};

Bytes own_bytes(std::string content);

/// Maps a regular file, once for all who ask. A mapping above 1 GiB keeps about 256 MiB of announced reads resident.
/// Errors give the cause without the path. A Git LFS pointer is one.
Bytes map_file(const std::string& path);

/// Marks a file as an input, which this process will never replace, even once it has been read and closed.
void protect_file(const std::string& path);
bool is_protected(const std::string& path);
/// For a process that goes on to another job.
void release_protected_files();

}  // namespace pdiff
