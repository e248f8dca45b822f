#include "runtime/io/sidecar_output.h"

#include <fcntl.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/clonefile.h>
#else
#include <linux/fs.h>
#include <sys/ioctl.h>
#endif

#include <filesystem>
#include <fstream>
#include <utility>

#include "runtime/graph/error.h"
#include "runtime/io/sidecar.h"

namespace pdiff {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxCopied = 512 << 20;  // about a second on a laptop's disk

/// Reads a file in pieces, so that it does not become resident.
class Pieces {
 public:
  explicit Pieces(const std::string& path) : path_(path), stream_(path, std::ios::binary), buffer_(1 << 20, '\0') {}

  /// Empty at the end.
  std::string_view next() {
    stream_.read(buffer_.data(), std::ssize(buffer_));
    require(stream_.good() || stream_.eof(), "cannot read {}", path_);
    return {buffer_.data(), static_cast<size_t>(stream_.gcount())};
  }

 private:
  std::string path_;
  std::ifstream stream_;
  std::string buffer_;
};

bool has_same_content(const std::string& a, const std::string& b) {
  std::error_code error;
  if (fs::equivalent(a, b, error)) return true;
  if (!fs::is_regular_file(a, error) || fs::file_size(a, error) != fs::file_size(b, error)) return false;
  Pieces left(a);
  Pieces right(b);
  while (true) {
    const std::string_view piece = left.next();
    if (piece != right.next()) return false;
    if (piece.empty()) return true;
  }
}

/// Makes a file that shares its blocks with another, where the file system can.
bool clone_file(const std::string& from, const std::string& to) {
#ifdef __APPLE__
  return clonefile(from.c_str(), to.c_str(), 0) == 0;
#else
  const int target = open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (target < 0) return false;
  const int source = open(from.c_str(), O_RDONLY | O_CLOEXEC);
  const bool cloned = ioctl(target, FICLONE, source) == 0;
  close(source);
  close(target);
  if (!cloned) unlink(to.c_str());
  return cloned;
#endif
}

void copy_whole(const std::string& from, const std::string& to) {
  AtomicFile copy(to);
  Pieces pieces(from);
  for (std::string_view piece = pieces.next(); !piece.empty(); piece = pieces.next()) copy.write(piece);
  copy.commit();
}

bool is_taken(const std::string& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// "dit.onnx.data" becomes "dit.1.onnx.data", which is still a sidecar's name.
std::string numbered(const std::string& name, int number) {
  if (number == 0) return name;
  const size_t dot = std::min(name.rfind(has_sidecar_name(name) ? ".onnx" : "."), name.size());
  return fmt::format("{}.{}{}", name.substr(0, dot), number, name.substr(dot));
}

}  // namespace

SidecarOutput::SidecarOutput(std::string model_path, const SaveOptions& options)
    : model_path_(std::move(model_path)), options_(options) {}

SidecarOutput::~SidecarOutput() {
  for (const std::string& path : created_) unlink(path.c_str());
}

std::string SidecarOutput::path_of(const std::string& location) const {
  return fs::path(model_path_).parent_path() / location;
}

std::string SidecarOutput::own_name() const { return fs::path(model_path_).stem().native() + ".onnx.data"; }

std::string SidecarOutput::use(const std::string& location) {
  saved_.sidecars.push_back(path_of(location));
  return location;
}

std::string SidecarOutput::choose_location(const std::string& name, const std::string& same_as) const {
  for (int number = 0;; ++number) {
    std::string location = numbered(name, number);
    if (location == fs::path(model_path_).filename()) continue;
    const std::string path = path_of(location);
    if (!is_taken(path)) return location;
    std::error_code ignored;
    if (!same_as.empty() && !fs::is_symlink(path, ignored) && has_same_content(path, same_as)) return location;
  }
}

std::string SidecarOutput::bring(const std::string& real_path, const std::string& location) {
  const std::string folder = given_folder(model_path_);
  if (lies_in(real_path, folder)) return use(fs::path(real_path).lexically_relative(folder));

  std::error_code error;
  const bool may_link =
      !options_.copy_sidecars && has_sidecar_name(real_path) && fs::file_size(real_path, error) > kMaxCopied;
  const auto warn_of_link = [&](const std::string& path) {
    saved_.warnings.push_back(
        fmt::format("{} is a link to {}; current onnx and onnxruntime follow none into another folder, so for them put "
                    "a copy in its place",
                    path, real_path));
  };
  const std::string name = fs::path(location).lexically_normal().filename();
  if (may_link && fs::is_symlink(path_of(name), error) && fs::equivalent(path_of(name), real_path, error)) {
    warn_of_link(path_of(name));
    return use(name);
  }
  const std::string chosen = choose_location(name, real_path);
  const std::string path = path_of(chosen);
  if (is_taken(path)) return use(chosen);
  if (!clone_file(real_path, path)) {
    if (may_link && symlink(real_path.c_str(), path.c_str()) == 0) {
      warn_of_link(path);
    } else {
      copy_whole(real_path, path);
    }
  }
  created_.push_back(path);
  return use(chosen);
}

int64_t SidecarOutput::append(std::string_view bytes) {
  if (!own_) {
    own_location_ = choose_location(own_name(), "");
    own_ = std::make_unique<AtomicFile>(path_of(own_location_));
  }
  const int64_t alignment = bytes.size() >= 1 << 20 ? 4096 : 64;  // other runtimes map only what starts on a page
  own_->write(std::string((alignment - own_->size() % alignment) % alignment, '\0'));
  const int64_t offset = own_->size();
  own_->write(bytes);
  return offset;
}

std::string SidecarOutput::finish() {
  const std::string path = path_of(own_location_);
  own_->commit();
  created_.push_back(path);
  // Running a command again must not pile up equal files.
  const std::string location = choose_location(own_name(), path);
  if (location != own_location_) unlink(path.c_str());
  return use(location);
}

SavedModel SidecarOutput::keep() {
  created_.clear();
  return saved_;
}

}  // namespace pdiff
