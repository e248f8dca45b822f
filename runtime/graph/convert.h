#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/graph/tensor.h"

namespace pdiff {

/// Converts as ONNX's Cast does without saturation. Floats beyond an integer type stop at its ends, and NaN gives 0.
Tensor convert(const Tensor& tensor, DType to);

/// `count` adjacent elements as float32.
void widen_elements(DType from, const std::byte* elements, int64_t count, float* out);

std::vector<int64_t> to_ints(const Tensor& tensor);
std::vector<double> to_doubles(const Tensor& tensor);

}  // namespace pdiff
