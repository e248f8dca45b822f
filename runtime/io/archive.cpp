#include "runtime/io/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <array>
#include <clocale>
#ifdef __APPLE__
#include <xlocale.h>
#endif

#include "runtime/graph/error.h"

namespace pdiff {
namespace {

/// libarchive converts names to and from the thread's locale, and ours are UTF-8.
class Utf8Names {
 public:
  Utf8Names() {
    static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    previous_ = uselocale(utf8);
  }
  Utf8Names(const Utf8Names&) = delete;
  Utf8Names& operator=(const Utf8Names&) = delete;
  ~Utf8Names() { uselocale(previous_); }

 private:
  locale_t previous_;
};

std::string or_empty(const char* text) { return text != nullptr ? text : ""; }

std::string cause_of(archive* handle) {
  const std::string cause = or_empty(archive_error_string(handle));
  return cause.substr(0, cause.find('\n'));
}

}  // namespace

ArchiveReader::ArchiveReader(std::string_view bytes) : archive_(archive_read_new(), archive_read_free) {
  require(!bytes.empty(), "the file is empty");
  const Utf8Names names;
  for (const auto support :
       {archive_read_support_format_zip_seekable, archive_read_support_format_tar, archive_read_support_filter_gzip,
        archive_read_support_filter_bzip2, archive_read_support_filter_xz, archive_read_support_filter_zstd}) {
    support(archive_.get());
  }
  if (archive_read_open_memory(archive_.get(), bytes.data(), bytes.size()) == ARCHIVE_OK) return;
  require(!bytes.starts_with("PK"), "the archive is truncated or damaged");
  fail("this is not a whole zip or tar archive ({})", cause_of(archive_.get()));
}

bool ArchiveReader::next(Member& member) {
  const Utf8Names names;
  archive_entry* entry = nullptr;
  do {
    const int status = archive_read_next_header(archive_.get(), &entry);
    if (status == ARCHIVE_EOF) return false;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) {
      fail("the archive is truncated or damaged ({})", cause_of(archive_.get()));
    }
  } while (archive_entry_filetype(entry) == AE_IFDIR);
  member = {or_empty(archive_entry_pathname(entry)), or_empty(archive_entry_hardlink(entry)),
            archive_entry_filetype(entry) == AE_IFLNK, archive_entry_size(entry)};
  return true;
}

void ArchiveReader::read(const std::function<void(std::string_view)>& consume) {
  std::array<char, 64 << 10> buffer;
  while (const la_ssize_t size = archive_read_data(archive_.get(), buffer.data(), buffer.size())) {
    if (size < 0) fail("the archive cannot be unpacked ({})", cause_of(archive_.get()));
    consume({buffer.data(), static_cast<size_t>(size)});
  }
}

ArchiveWriter::ArchiveWriter(const std::string& path, Format format)
    : file_(path), archive_(archive_write_new(), archive_write_free) {
  const auto write = [](archive*, void* self, const void* data, size_t size) -> la_ssize_t {
    auto& writer = *static_cast<ArchiveWriter*>(self);
    try {  // an exception must not pass through C
      writer.file_.write({static_cast<const char*>(data), size});
      return static_cast<la_ssize_t>(size);
    } catch (const Error& error) {
      writer.error_ = error.what();
      return -1;
    }
  };
  const Utf8Names names;
  check(format == Format::tar ? archive_write_set_format_pax_restricted(archive_.get()) == ARCHIVE_OK
                              : archive_write_set_format_zip(archive_.get()) == ARCHIVE_OK &&
                                    archive_write_zip_set_compression_store(archive_.get()) == ARCHIVE_OK);
  check(archive_write_set_bytes_per_block(archive_.get(), 0) == ARCHIVE_OK &&
        archive_write_open(archive_.get(), this, nullptr, write, nullptr) == ARCHIVE_OK);
}

void ArchiveWriter::check(bool succeeded) const {
  if (!succeeded) throw Error(error_.empty() ? "cannot write the archive: " + cause_of(archive_.get()) : error_);
}

void ArchiveWriter::add(const std::string& name, const std::vector<std::string_view>& pieces) {
  constexpr size_t kMaxPiece = 1 << 30;  // libarchive takes less than 2 GiB at once
  require(name.size() <= UINT16_MAX, "the name '{:.40}...' is too long for a zip archive", name);
  const Utf8Names names;
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(), archive_entry_free);
  size_t size = 0;
  for (const std::string_view piece : pieces) size += piece.size();
  archive_entry_set_pathname(entry.get(), name.c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  archive_entry_set_size(entry.get(), static_cast<la_int64_t>(size));
  check(archive_write_header(archive_.get(), entry.get()) >= ARCHIVE_WARN);
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      const la_ssize_t written = archive_write_data(archive_.get(), piece.data(), std::min(piece.size(), kMaxPiece));
      check(written > 0);
      piece.remove_prefix(written);
    }
  }
}

void ArchiveWriter::commit() {
  check(archive_write_close(archive_.get()) == ARCHIVE_OK);
  file_.commit();
}

}  // namespace pdiff
