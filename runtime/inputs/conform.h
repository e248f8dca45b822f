#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/graph/graph.h"
#include "runtime/io/tensor_files.h"

namespace pdiff {

/// Sizes of free axes, by `axis_name`.
using Sizes = std::map<std::string, int64_t>;

/// A free axis's declared name, or for want of one the tensor's name and the axis, as "x.2".
std::string axis_name(const ValueInfo& value, size_t axis);

/// As "[batch, 3, ?]".
std::string declared_shape(const ValueInfo& value);

/// The declared type, but float32 for a narrow float.
DType fed_type(DType declared);

/// The same values in another type. Floats may round; any other change is an error.
Tensor convert_losslessly(const Tensor& tensor, DType to);

/// The tensor in the fed type of `declared`, once its shape is checked.
Tensor conform(const Tensor& tensor, const ValueInfo& declared);

/// Reads a stored tensor as `declared`. Raw bytes take their shape from it and from `sizes`; of the axes still free,
/// the first is a batch of 1 and one more may follow from the length. Errors name the file.
Tensor decode_as(const StoredTensor& stored, const ValueInfo& declared, const Sizes& sizes);

}  // namespace pdiff
