#include "runtime/io/sidecar.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "runtime/io/context.h"

namespace pdiff {
namespace {

namespace fs = std::filesystem;

/// Empty for a model that does not exist.
fs::path real_folder(const std::string& model) {
  std::error_code ignored;
  return fs::canonical(model, ignored).parent_path();
}

}  // namespace

bool lies_in(const std::string& file, const std::string& folder) {
  return !folder.empty() && file.starts_with(folder.ends_with('/') ? folder : folder + '/');
}

std::string given_folder(const std::string& path) {
  std::error_code ignored;
  return fs::canonical(fs::absolute(path, ignored).parent_path(), ignored);
}

bool has_sidecar_name(const std::string& path) { return path.ends_with(".onnx.data") || path.ends_with(".onnx_data"); }

Sidecars::Sidecars(std::string model_path, std::vector<std::string> companions) : models_(std::move(companions)) {
  models_.insert(models_.begin(), std::move(model_path));
}

void Sidecars::expect(const std::string& location, int64_t end) {
  const auto [entry, is_new] = files_.try_emplace(location);
  File& file = entry->second;
  file.needed = std::max(file.needed, end);
  if (!is_new) return;
  const std::string& model = models_.front();
  require(!model.empty(), "its data lies in the sidecar '{}', so the model must be loaded from its file", location);
  require(!location.empty() && !location.contains('\0'), "its sidecar has no valid location");
  const fs::path relative = fs::path(location).lexically_normal();
  require(!relative.is_absolute(), "the sidecar location '{}' is absolute; it must lie in the model's folder",
          location);
  require(*relative.begin() != "..", "the sidecar location '{}' climbs out of the model's folder", location);
  std::error_code ignored;
  file.path = given_folder(model) / relative;
  // Someone who links to a model alone leaves its sidecar beside the real file.
  if (!fs::exists(fs::symlink_status(file.path, ignored))) file.path = real_folder(model) / relative;
  protect_file(file.path);
}

std::string Sidecars::real_path(const std::string& location) const {
  std::error_code error;
  const fs::path target = fs::canonical(files_.at(location).path, error);
  require(error != std::errc::no_such_file_or_directory, "the sidecar '{}' is missing; it belongs beside the model",
          location);
  require(!error, "sidecar '{}': {}", location, error.message());
  const auto is_beside = [&](const std::string& model) {
    return lies_in(target, given_folder(model)) || lies_in(target, real_folder(model));
  };
  require(has_sidecar_name(target) || std::ranges::any_of(models_, is_beside),
          "the sidecar '{}' links to {}, which is outside the models' folders and not named *.onnx.data or *.onnx_data",
          location, target.string());
  return target;
}

Bytes Sidecars::map(const std::string& location) const {
  const File& file = files_.at(location);
  const std::lock_guard lock(mutex_);
  if (!file.bytes) {
    const std::string path = real_path(location);
    Bytes bytes = within(fmt::format("sidecar '{}'", location), [&] { return map_file(path); });
    require(std::ssize(bytes.view) >= file.needed, "the sidecar '{}' is too short: it has {} of {} bytes", location,
            bytes.view.size(), file.needed);
    file.bytes = std::move(bytes);
  }
  return *file.bytes;
}

void Sidecars::map_all() const {
  for (const auto& entry : files_) map(entry.first);
}

}  // namespace pdiff
