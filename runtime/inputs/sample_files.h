#pragma once

#include <string>
#include <vector>

#include "runtime/io/tensor_files.h"

namespace pdiff {

/// The files that make one sample.
struct SampleFiles {
  std::string name;
  std::string place;  // for messages
  std::vector<File> files;
  std::vector<std::string> tensor_names;                // for each file, where its folder names the tensor
  std::function<std::vector<NamedTensor>()> in_memory;  // instead of files

  std::vector<StoredTensor> read() const;
};

/// Finds the samples of the `wanted` tensors in a file, folder or archive. A sample is a .npz, a folder of tensor
/// files, the files of one name in folders named after the tensors, or for a single tensor any one file.
/// Files named after an `unwanted` tensor, or `unwanted_prefix` and a number, are left out.
std::vector<SampleFiles> find_samples(const std::string& path, const std::vector<std::string>& wanted,
                                      const std::vector<std::string>& unwanted, std::string_view unwanted_prefix);

}  // namespace pdiff
