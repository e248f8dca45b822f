#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/passes/core/network.h"

// Nodes that patches add, in the form that the neighbouring node's opset asks for.
namespace pdiff::passes {

/// Squeeze or Unsqueeze. Without axes nothing is added.
Wire* add_with_axes(Network& network, std::string_view op, Wire* x, const std::vector<int64_t>& axes);
/// Merges with a Transpose that made `x`, and adds nothing where the order stays.
Wire* add_transpose(Network& network, Wire* x, std::vector<int64_t> permutation);
Wire* add_cast(Network& network, Wire* x, DType to);
/// The sizes of some axes, as a vector.
Wire* add_dims(Network& network, Wire* x, const std::vector<int64_t>& axes);
Wire* add_concat(Network& network, const std::vector<Wire*>& vectors);
Wire* add_filled(Network& network, DType type, const Shape& shape, double value);

/// The type, the shape and the bytes: equal only for equal tensors.
std::string identity_of(const Tensor& tensor);

}  // namespace pdiff::passes
