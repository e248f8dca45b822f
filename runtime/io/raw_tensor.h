#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/graph/tensor.h"
#include "runtime/io/mapped_file.h"

namespace pdiff {

/// The size of ONNX's raw form: little-endian, with 4- and 2-bit elements packed from a byte's low end.
int64_t raw_size(const TensorType& type);

/// Throws unless `bytes` is the type's raw size.
void check_raw_size(const TensorType& type, int64_t bytes);

/// A view of the bytes where they are aligned and need no unpacking, else a copy.
Tensor from_raw(const TensorType& type, const Bytes& raw);

/// The raw form, which is `tensor`'s own memory unless it needs packing.
Bytes to_raw(const Tensor& tensor);

}  // namespace pdiff
