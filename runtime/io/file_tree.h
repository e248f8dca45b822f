#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/io/mapped_file.h"

namespace pdiff {

/// A file on disk or in an archive, read on request.
struct File {
  std::string path;   // within the folder or archive
  std::string place;  // for messages
  std::function<Bytes()> read;

  std::string folder() const;
  std::string stem() const;
  /// In lower case, with its dot.
  std::string extension() const;
};

/// The files with one of these extensions, at any depth of a folder or archive, or the one such file at `path`.
/// They come in natural order ("2" before "10"), without hidden files and macOS's litter.
/// An archive is unpacked into a nameless temporary file, so its size does not count against memory.
std::vector<File> list_files(const std::string& path, const std::vector<std::string_view>& extensions);

bool natural_less(std::string_view a, std::string_view b);

}  // namespace pdiff
