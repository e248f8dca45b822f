#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/tensor.h"

namespace pdiff {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// The content of a `.pb` file.
NamedTensor parse_tensor_proto(std::string_view bytes);

/// Writes a NumPy archive, whole or not at all. Narrow floats are saved as float32.
void save_npz(const std::string& path, const std::vector<NamedTensor>& tensors);

}  // namespace pdiff
