#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/io/atomic_file.h"
#include "runtime/io/model_file.h"

namespace pdiff {

/// Puts sidecars beside a model that is being written, and removes them again unless `keep` is called.
/// It never replaces a file, as some model may use it: a name that is taken by other content gets a number.
class SidecarOutput {
 public:
  SidecarOutput(std::string model_path, const SaveOptions& options);
  SidecarOutput(const SidecarOutput&) = delete;
  SidecarOutput& operator=(const SidecarOutput&) = delete;
  ~SidecarOutput();

  /// Makes an existing sidecar reachable and returns its location. Current onnx and onnxruntime refuse a symbolic link
  /// into another folder, and onnx refuses both names of a hard link. So the file is cloned where the file system can,
  /// and otherwise copied; only one too large to copy at once gets a symbolic link, with a warning.
  std::string bring(const std::string& real_path, const std::string& location);

  /// Adds to the model's own sidecar and returns the offset.
  int64_t append(std::string_view bytes);
  /// Completes that file and returns its location.
  std::string finish();

  SavedModel keep();

 private:
  /// The first of "name", "name.1" and so on that is free or already holds the content of the file `same_as`.
  std::string choose_location(const std::string& name, const std::string& same_as) const;
  std::string own_name() const;
  std::string path_of(const std::string& location) const;
  std::string use(const std::string& location);

  std::string model_path_;
  SaveOptions options_;
  std::unique_ptr<AtomicFile> own_;
  std::string own_location_;
  std::vector<std::string> created_;
  SavedModel saved_;
};

}  // namespace pdiff
