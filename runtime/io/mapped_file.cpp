#include "runtime/io/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "runtime/graph/error.h"

namespace pdiff {
namespace {

constexpr int64_t kBoundedFrom = int64_t{1} << 30;
constexpr int64_t kMaxResident = 256 << 20;

struct StringStorage : Storage {
  std::string content;
};

class Mapping : public Storage {
 public:
  Mapping(const std::string& path, int64_t size) : size_(size) {
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    require(descriptor >= 0, "{}", std::strerror(errno));
    data_ = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
    const int error = errno;
    close(descriptor);
    require(data_ != MAP_FAILED, "{}", std::strerror(error));
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() override { munmap(data_, size_); }

  std::string_view view() const { return {static_cast<const char*>(data_), static_cast<size_t>(size_)}; }

  void will_read(const std::byte* data, int64_t bytes) const override {
    if (size_ <= kBoundedFrom) return;
    const std::lock_guard lock(mutex_);
    int64_t& known = announced_[data];
    if (bytes <= known) return;
    resident_ += bytes - std::exchange(known, bytes);
    if (resident_ <= kMaxResident) return;
    // Dropping everything also catches pages that were read unannounced. They stay in the page cache.
    madvise(data_, size_, MADV_DONTNEED);
    announced_ = {{data, bytes}};
    resident_ = bytes;
  }

 private:
  void* data_;
  int64_t size_;
  mutable std::mutex mutex_;
  mutable std::map<const std::byte*, int64_t> announced_;
  mutable int64_t resident_ = 0;
};

/// One live object for each file, whichever path leads to it.
template <class T>
class PerFile {
 public:
  template <class Make>
  std::shared_ptr<const T> get(const struct stat& file, const Make& make) {
    const std::lock_guard lock(mutex_);
    std::weak_ptr<const T>& entry = entries_[{file.st_dev, file.st_ino, file.st_size}];
    std::shared_ptr<const T> object = entry.lock();
    if (!object) entry = object = make();
    return object;
  }

 private:
  std::mutex mutex_;
  std::map<std::tuple<dev_t, ino_t, off_t>, std::weak_ptr<const T>> entries_;
};

PerFile<Mapping> mappings;
PerFile<bool> protections;

}  // namespace

Bytes own_bytes(std::string content) {
  auto storage = std::make_shared<StringStorage>();
  storage->content = std::move(content);
  return {storage->content, storage};
}

Bytes map_file(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) fail("{}", std::strerror(errno));
  require(!S_ISDIR(file.st_mode), "this is a folder, not a file");
  require(S_ISREG(file.st_mode), "this is not a regular file");
  if (file.st_size == 0) return own_bytes("");
  const auto mapping = mappings.get(file, [&] { return std::make_shared<const Mapping>(path, file.st_size); });
  require(file.st_size > 1024 || !mapping->view().starts_with("version https://git-lfs"),
          "this is a Git LFS pointer; fetch the real file with `git lfs pull`");
  return {mapping->view(), mapping};
}

std::shared_ptr<const void> protect_file(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return nullptr;
  return protections.get(file, [] { return std::make_shared<const bool>(); });
}

bool is_protected(const std::string& path) { return protect_file(path).use_count() > 1; }

}  // namespace pdiff
