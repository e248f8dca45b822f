#include "runtime/io/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <utility>

#include "runtime/graph/error.h"
#include "runtime/io/memory_files.h"

namespace pdiff {

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  require(!path_.empty(), "the name of the output file is empty");
  if (MemoryFiles::file_named(path_) != nullptr) {
    in_memory_.emplace();
    return;
  }
  require(!is_protected(path_), "cannot write {}: it is an input of this job", path_);
  struct stat existing{};
  const bool exists = stat(path_.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    check(descriptor_ >= 0);
    return;
  }
  check(!exists || access(path_.c_str(), W_OK) == 0);
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical(path_, error);
  require(!error, "cannot write {}: {}", path_, error.message());
  target_ = target;
  static std::atomic<int> serial;
  do {
    temporary_ = target.parent_path() / fmt::format(".precision-diff-{}-{}.part", getpid(), serial++);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  check(descriptor_ >= 0);
  if (exists) fchmod(descriptor_, existing.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) fail("cannot write {}: {}", path_, std::strerror(errno));
}

void AtomicFile::write(std::string_view bytes) {
  constexpr size_t kMaxWrite = 1 << 30;  // macOS refuses 2 GiB at once
  size_ += std::ssize(bytes);
  if (in_memory_) {
    in_memory_->append(bytes);
    return;
  }
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), std::min(bytes.size(), kMaxWrite));
    check(written >= 0 || errno == EINTR);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit() {
  if (in_memory_) {
    *MemoryFiles::file_named(path_) = own_bytes(std::move(*in_memory_));
    return;
  }
  check(close(std::exchange(descriptor_, -1)) == 0);
  check(temporary_.empty() || std::rename(temporary_.c_str(), target_.c_str()) == 0);
  temporary_.clear();
}

void write_file(const std::string& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

}  // namespace pdiff
