#pragma once

#include <string>
#include <vector>

#include "runtime/graph/tensor.h"

namespace pdiff {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Writes a NumPy archive, whole or not at all. Narrow floats are saved as float32.
void save_npz(const std::string& path, const std::vector<NamedTensor>& tensors);

}  // namespace pdiff
