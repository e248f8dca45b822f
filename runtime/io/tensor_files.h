#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/tensor.h"
#include "runtime/io/file_tree.h"

namespace pdiff {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// A tensor as its file holds it. An array that nobody asks for is never parsed, so it may be of any kind.
struct StoredTensor {
  enum class Form { npy, proto, raw };

  Form form;
  std::string name;   // its key in a .npz, or its file's stem
  std::string place;  // for messages
  Bytes bytes;        // unless it is a proto
  NamedTensor proto;
};

/// The extensions that `read_tensors` knows, for `list_files`.
inline const std::vector<std::string_view> kTensorExtensions{".npz", ".npy", ".pb", ".bin", ".raw"};

/// The arrays of a `.npz` in their order, or the one tensor of another file.
std::vector<StoredTensor> read_tensors(const File& file);

/// The content of a `.pb` file.
NamedTensor parse_tensor_proto(std::string_view bytes);

/// Writes a NumPy archive, whole or not at all. Narrow floats are saved as float32.
void save_npz(const std::string& path, const std::vector<NamedTensor>& tensors);

}  // namespace pdiff
