#include "runtime/io/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "runtime/graph/error.h"
#include "runtime/io/memory_files.h"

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

using FileId = std::tuple<dev_t, ino_t, off_t>;

FileId id_of(const struct stat& file) { return {file.st_dev, file.st_ino, file.st_size}; }

std::mutex files_mutex;
std::map<FileId, std::weak_ptr<const Mapping>> mappings;
std::set<FileId> inputs;

std::shared_ptr<const Mapping> shared_mapping(const std::string& path, const struct stat& file) {
  const std::lock_guard lock(files_mutex);
  std::weak_ptr<const Mapping>& entry = mappings[id_of(file)];
  std::shared_ptr<const Mapping> mapping = entry.lock();
  if (!mapping) entry = mapping = std::make_shared<const Mapping>(path, file.st_size);
  return mapping;
}

}  // namespace

Bytes own_bytes(std::string content) {
  auto storage = std::make_shared<StringStorage>();
  storage->content = std::move(content);
  return {storage->content, storage};
}

Bytes map_file(const std::string& path) {
  if (const Bytes* bytes = MemoryFiles::file_named(path)) return *bytes;
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) fail("{}", std::strerror(errno));
  require(!S_ISDIR(file.st_mode), "this is a folder, not a file");
  require(S_ISREG(file.st_mode), "this is not a regular file");
  if (file.st_size == 0) return own_bytes("");
  const auto mapping = shared_mapping(path, file);
  require(file.st_size > 1024 || !mapping->view().starts_with("version https://git-lfs"),
          "this is a Git LFS pointer; fetch the real file with `git lfs pull`");
  return {mapping->view(), mapping};
}

void protect_file(const std::string& path) {
  struct stat file{};
  const std::lock_guard lock(files_mutex);
  if (stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode)) inputs.insert(id_of(file));
}

void release_protected_files() {
  const std::lock_guard lock(files_mutex);
  inputs.clear();
}

bool is_protected(const std::string& path) {
  struct stat file{};
  const std::lock_guard lock(files_mutex);
  return stat(path.c_str(), &file) == 0 && inputs.contains(id_of(file));
}

}  // namespace pdiff
