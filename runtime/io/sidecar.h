#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/io/mapped_file.h"

namespace pdiff {

/// The files that hold a model's external data. None is opened until it is read or checked.
class Sidecars {
 public:
  /// With no path, the model lies in memory and can have none.
  Sidecars(std::string model_path, std::vector<std::string> companions);

  /// Notes that bytes up to `end` are needed. Refuses a location that is absolute or leaves the model's folder.
  void expect(const std::string& location, int64_t end);

  /// The whole file, which is at least as long as expected.
  Bytes map(const std::string& location) const;
  void map_all() const;

  /// Where the file really is. Refuses a missing one, and a link that may not be followed.
  std::string real_path(const std::string& location) const;

 private:
  struct File {
    int64_t needed = 0;
    std::string path;
    mutable std::optional<Bytes> bytes;
  };

  std::vector<std::string> models_;  // its own first
  std::map<std::string, File> files_;
  mutable std::mutex mutex_;
};

/// Whether the file lies in the folder or below it. Both paths are canonical.
bool lies_in(const std::string& file, const std::string& folder);

/// The real path of the folder that holds `path` as it is given. Empty if there is none.
std::string given_folder(const std::string& path);

/// Whether a link to this file is followed wherever it lies.
bool has_sidecar_name(const std::string& path);

}  // namespace pdiff
