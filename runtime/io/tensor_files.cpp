#include "runtime/io/tensor_files.h"

#include <algorithm>
#include <set>

#include "runtime/graph/convert.h"
#include "runtime/io/archive.h"
#include "runtime/io/context.h"
#include "runtime/io/npy.h"
#include "runtime/io/raw_tensor.h"

namespace pdiff {
namespace {

constexpr std::string_view kNpy = ".npy";

Bytes read_member(ArchiveReader& reader, const ArchiveReader::Member& member) {
  const auto check = [&](bool holds) { require(holds, "'{}' does not have its declared size", member.path); };
  check(member.size >= 0);
  const Allocation memory = allocate(member.size);
  auto* const start = reinterpret_cast<char*>(memory.data);
  int64_t filled = 0;
  reader.read([&](std::string_view piece) {
    check(std::ssize(piece) <= member.size - filled);
    std::copy(piece.begin(), piece.end(), start + filled);
    filled += std::ssize(piece);
  });
  check(filled == member.size);
  return {{start, static_cast<size_t>(filled)}, memory.storage};
}

std::vector<StoredTensor> read_npz(const Bytes& bytes, const std::string& place) {
  require(!bytes.view.starts_with("\x93NUMPY"), "this is a single array; its name should end in .npy");
  std::vector<StoredTensor> arrays;
  ArchiveReader reader(bytes.view);
  for (ArchiveReader::Member member; reader.next(member);) {
    if (!member.path.ends_with(kNpy) || member.path.starts_with("__MACOSX/")) continue;
    const std::string name = member.path.substr(0, member.path.size() - kNpy.size());
    arrays.push_back(
        {StoredTensor::Form::npy, name, fmt::format("{}: array '{}'", place, name), read_member(reader, member)});
  }
  return arrays;
}

}  // namespace

std::vector<StoredTensor> read_tensors(const File& file) {
  using Form = StoredTensor::Form;
  return within(file.place, [&]() -> std::vector<StoredTensor> {
    const Bytes bytes = file.read();
    const std::string extension = file.extension();
    if (extension == ".npz") return read_npz(bytes, file.place);
    if (extension == ".pb") return {{Form::proto, file.stem(), file.place, {}, parse_tensor_proto(bytes.view)}};
    // np.save writes its header into an open file of any name.
    const bool is_npy = extension == kNpy || bytes.view.starts_with("\x93NUMPY");
    return {{is_npy ? Form::npy : Form::raw, file.stem(), file.place, bytes}};
  });
}

void save_npz(const std::string& path, const std::vector<NamedTensor>& tensors) {
  ArchiveWriter zip(path, ArchiveWriter::Format::zip);
  std::set<std::string_view> saved;  // a graph may list an output twice
  for (const NamedTensor& named : tensors) {
    if (!saved.insert(named.name).second) continue;
    const Tensor tensor = convert(named.tensor, numpy_type_for(named.tensor.dtype()));
    zip.add(named.name + std::string(kNpy), {npy_header(tensor.type()), to_raw(tensor).view});
  }
  zip.commit();
}

}  // namespace pdiff
