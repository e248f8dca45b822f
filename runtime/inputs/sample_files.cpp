#include "runtime/inputs/sample_files.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/graph/error.h"
#include "runtime/inputs/matching.h"
#include "runtime/io/memory_files.h"

namespace pdiff {
namespace {

using Folders = std::map<std::string, std::vector<File>>;

std::string last_part(const std::string& folder) { return folder.substr(folder.rfind('/') + 1); }

/// "input_3" gives "input", and a name with no number gives nothing.
std::string without_number(const std::string& name) {
  const size_t end = name.find_last_not_of("0123456789") + 1;
  return end == name.size() ? "" : name.substr(0, name.find_last_not_of("0123456789_") + 1);
}

SampleFiles single_file(const File& file) { return {file.path, file.place, {file}}; }

/// Nothing unless each folder is named after a tensor, as in "input_ids/0.npy" and "attention_mask/0.npy".
std::vector<SampleFiles> across_folders(const std::string& path, const Folders& folders,
                                        const std::vector<std::string>& wanted) {
  std::vector<std::string> names;
  for (const auto& entry : folders) names.push_back(last_part(entry.first));
  if (names.size() < 2 || names.size() > wanted.size()) return {};
  for (const auto& source : match_names(names, wanted).sources) {
    if (!source) return {};
  }
  std::map<std::string, SampleFiles> by_stem;
  for (const auto& [folder, files] : folders) {
    for (const File& file : files) {
      SampleFiles& sample = by_stem[file.stem()];
      sample.name = file.stem();
      sample.place = fmt::format("{}: sample '{}'", path, sample.name);
      sample.files.push_back(file);
      sample.tensor_names.push_back(last_part(folder));
    }
  }
  std::vector<SampleFiles> samples;
  samples.reserve(by_stem.size());
  for (auto& entry : by_stem) samples.push_back(std::move(entry.second));
  return samples;
}

/// Whether each of a folder's files is a sample of the one wanted tensor.
bool is_list_of_samples(const std::vector<File>& files, const std::vector<std::string>& wanted) {
  if (wanted.size() != 1) return false;
  const auto is_in_test_layout = [](const File& f) {
    return f.extension() == ".pb" && without_number(f.stem()) == "input";
  };
  if (std::ranges::all_of(files, is_in_test_layout)) return false;
  std::vector<std::string> stems;
  stems.reserve(files.size());
  for (const File& file : files) stems.push_back(file.stem());
  const auto named = match_names(wanted, stems).sources.front();
  if (!named) return true;
  // Among input_0.npy, input_1.npy and so on, one bears the name of a model's input_1 only by chance.
  const std::string series = without_number(stems[*named]);
  return !series.empty() &&
         std::ranges::all_of(stems, [&](const std::string& stem) { return without_number(stem) == series; });
}

std::vector<SampleFiles> samples_in_memory(const std::string& path, const MemoryFiles::SampleList& list) {
  require(list.count > 0, "{}: it holds no sample", path);
  std::vector<SampleFiles> samples;
  samples.reserve(list.count);
  for (int64_t index = 0; index < list.count; ++index) {
    samples.push_back({.name = std::to_string(index),
                       .place = fmt::format("{}: sample {}", path, index),
                       .in_memory = [&list, index] { return list.get(index); }});
  }
  return samples;
}

}  // namespace

std::vector<StoredTensor> SampleFiles::read() const {
  std::vector<StoredTensor> tensors;
  for (const NamedTensor& named : in_memory ? in_memory() : std::vector<NamedTensor>{}) {
    tensors.push_back({StoredTensor::Form::proto,
                       named.name,
                       fmt::format("{}: array '{}'", place, named.name),
                       {},
                       {"", named.tensor}});
  }
  std::set<std::string> names;
  for (size_t i = 0; i < files.size(); ++i) {
    for (StoredTensor& tensor : read_tensors(files[i])) {
      if (!tensor_names.empty()) tensor.name = tensor_names[i];
      require(names.insert(tensor.name).second, "{}: it holds '{}' twice", place, tensor.name);
      tensors.push_back(std::move(tensor));
    }
  }
  return tensors;
}

std::vector<SampleFiles> find_samples(const std::string& path, const std::vector<std::string>& wanted,
                                      const std::vector<std::string>& unwanted, std::string_view unwanted_prefix) {
  if (const auto* list = MemoryFiles::samples_named(path)) return samples_in_memory(path, *list);
  std::set<std::string> kept;
  std::set<std::string> dropped;
  for (const std::string& name : wanted) kept.insert(plain_name(name));
  for (const std::string& name : unwanted) dropped.insert(plain_name(name));
  const auto is_unwanted = [&](const std::string& name) {
    const std::string plain = plain_name(name);
    return !kept.contains(plain) && (dropped.contains(plain) || without_number(plain) == unwanted_prefix);
  };
  const std::vector<File> files = list_files(path, kTensorExtensions);
  std::vector<SampleFiles> samples;
  Folders folders;
  for (const File& file : files) {
    if (files.size() > 1 && is_unwanted(file.stem())) continue;
    if (file.extension() == ".npz") {
      samples.push_back(single_file(file));
    } else {
      folders[file.folder()].push_back(file);
    }
  }
  if (std::vector<SampleFiles> joined = across_folders(path, folders, wanted); !joined.empty()) {
    samples.insert(samples.end(), joined.begin(), joined.end());
    folders.clear();
  }
  for (auto& [folder, members] : folders) {
    if (is_list_of_samples(members, wanted)) {
      for (const File& file : members) samples.push_back(single_file(file));
    } else {
      const std::string place = folder.empty() ? path : fmt::format("{}: {}", path, folder);
      samples.push_back({folder.empty() ? path : folder, place, std::move(members)});
    }
  }
  require(!samples.empty(), "{}: it holds no sample in .npz, .npy, .pb or .bin files", path);
  std::ranges::sort(samples, [](const SampleFiles& a, const SampleFiles& b) { return natural_less(a.name, b.name); });
  return samples;
}

}  // namespace pdiff
