#include "runtime/io/file_tree.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>

#include "runtime/graph/suggest.h"
#include "runtime/io/archive.h"
#include "runtime/io/context.h"

namespace pdiff {
namespace {

namespace fs = std::filesystem;
using Extensions = std::vector<std::string_view>;

constexpr int kMaxFolderDepth = 16;
constexpr int64_t kMaxUnpackedBytes = int64_t{16} << 30;

bool is_litter(const fs::path& path) {
  return std::ranges::any_of(path, [](const fs::path& part) {
    return part == "__MACOSX" || (part.native().starts_with('.') && part != "." && part != "..");
  });
}

bool has_extension(const fs::path& path, const Extensions& extensions) {
  return std::ranges::contains(extensions, lower_case(path.extension().native()));
}

File file_on_disk(const std::string& path, std::string inner_path) {
  protect_file(path);
  return {std::move(inner_path), path, [path] { return map_file(path); }};
}

std::vector<File> list_folder(const fs::path& folder, const Extensions& extensions) {
  std::vector<File> files;
  try {
    for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink);
         entry != fs::recursive_directory_iterator(); ++entry) {
      require(entry.depth() <= kMaxFolderDepth, "folders nest deeper than the limit of {}", kMaxFolderDepth);
      if (is_litter(entry->path().filename())) {
        entry.disable_recursion_pending();
      } else if (has_extension(entry->path(), extensions) && !entry->is_directory()) {
        files.push_back(file_on_disk(entry->path(), entry->path().lexically_relative(folder)));
      }
    }
  } catch (const fs::filesystem_error& error) {
    fail("a folder cannot be read: {}", error.code().message());
  }
  return files;
}

/// A temporary file with no name, which the system removes however the process ends.
class Spool {
 public:
  Spool() {
    std::error_code ignored;
    std::string path = fs::temp_directory_path(ignored) / "precision-diff-XXXXXX";
    descriptor_ = mkstemp(path.data());
    check(descriptor_ >= 0);
    unlink(path.c_str());
  }
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool() { close(descriptor_); }

  int64_t size() const { return size_; }

  void check_room(int64_t bytes) const {
    require(bytes <= kMaxUnpackedBytes - size_, "it unpacks to more than the limit of {} GiB; give a folder instead",
            kMaxUnpackedBytes >> 30);
  }

  void append(std::string_view bytes) {
    check_room(std::ssize(bytes));
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      check(written > 0);
      bytes.remove_prefix(written);
      size_ += written;
    }
  }

  Bytes read(int64_t offset, int64_t size) const {
    constexpr int64_t kMaxRead = 1 << 30;
    const Allocation memory = allocate(size);
    for (int64_t done = 0; done < size;) {
      const ssize_t got = pread(descriptor_, memory.data + done, std::min(size - done, kMaxRead), offset + done);
      check(got > 0);
      done += got;
    }
    return {{reinterpret_cast<const char*>(memory.data), static_cast<size_t>(size)}, memory.storage};
  }

 private:
  static void check(bool succeeded) {
    if (!succeeded) fail("cannot unpack into the temporary folder (TMPDIR): {}", std::strerror(errno));
  }

  int descriptor_;
  int64_t size_ = 0;
};

std::vector<File> list_archive(const std::string& path, const Extensions& extensions) {
  const Bytes bytes = map_file(path);
  protect_file(path);
  ArchiveReader reader(bytes.view);
  const auto spool = std::make_shared<Spool>();
  std::map<std::string, std::function<Bytes()>> members;  // a later copy replaces an earlier one, as in tar
  for (ArchiveReader::Member member; reader.next(member);) {
    const std::string name = fs::path(member.path).lexically_normal();
    if (is_litter(name) || !has_extension(name, extensions)) continue;
    const auto original = members.find(fs::path(member.same_as).lexically_normal());
    if (original != members.end()) {
      members[name] = original->second;
      continue;
    }
    require(!member.is_symlink && member.same_as.empty(), "'{}' is a link; pack the file itself", name);
    spool->check_room(member.size);
    const int64_t offset = spool->size();
    reader.read([&](std::string_view piece) { spool->append(piece); });
    members[name] = [spool, offset, size = spool->size() - offset] { return spool->read(offset, size); };
  }
  std::vector<File> files;
  files.reserve(members.size());
  for (auto& [name, read] : members) files.push_back({name, fmt::format("{}: {}", path, name), std::move(read)});
  return files;
}

/// Takes one letter, or one whole number without its leading zeros.
std::string_view take_token(std::string_view& text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  std::string_view token = text.substr(0, std::max<size_t>(digits, 1));
  text.remove_prefix(token.size());
  while (token.size() > 1 && token.front() == '0') token.remove_prefix(1);
  return token;
}

}  // namespace

std::string File::folder() const { return fs::path(path).parent_path(); }
std::string File::stem() const { return fs::path(path).stem(); }
std::string File::extension() const { return lower_case(fs::path(path).extension().native()); }

bool natural_less(std::string_view a, std::string_view b) {
  const bool plainly_less = a < b;
  const auto key = [](std::string_view token) {
    const bool is_number = token.front() >= '0' && token.front() <= '9';
    return std::tuple(is_number ? '0' : token.front(), token.size(), token);
  };
  while (!a.empty() && !b.empty()) {
    const auto left = key(take_token(a));
    const auto right = key(take_token(b));
    if (left != right) return left < right;
  }
  return a.empty() == b.empty() ? plainly_less : a.empty();
}

std::vector<File> list_files(const std::string& path, const Extensions& extensions) {
  std::vector<File> files = within(path, [&]() -> std::vector<File> {
    std::error_code ignored;
    if (fs::is_directory(path, ignored)) return list_folder(path, extensions);
    if (has_extension(path, extensions)) return {file_on_disk(path, fs::path(path).filename())};
    return list_archive(path, extensions);
  });
  std::ranges::sort(files, [](const File& a, const File& b) { return natural_less(a.path, b.path); });
  return files;
}

}  // namespace pdiff
