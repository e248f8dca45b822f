#pragma once

#include <string>

#include "runtime/graph/tensor.h"
#include "runtime/io/mapped_file.h"

namespace pdiff {

/// Reads either byte order and either element order. NumPy saves the types that it lacks as untyped bytes: those of
/// two bytes are bfloat16, and those of one byte have the type `expected`, if that is such a type.
Tensor parse_npy(const Bytes& file, DType expected = DType::undefined);

/// The type that holds `dtype`'s values in a NumPy file.
DType numpy_type_for(DType dtype);

/// All that precedes the elements.
std::string npy_header(const TensorType& type);

}  // namespace pdiff
