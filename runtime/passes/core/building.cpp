#include "runtime/passes/core/building.h"

#include <algorithm>

#include "runtime/graph/convert.h"
#include "runtime/passes/core/operators.h"

namespace pdiff::passes {

Wire* add_with_axes(Network& network, std::string_view op, Wire* x, const std::vector<int64_t>& axes) {
  if (axes.empty()) return x;
  if (network.opset() < 13) return network.add(op, {x}, {{"axes", axes}});
  return network.add(op, {x, network.ints(axes)});
}

Wire* add_transpose(Network& network, Wire* x, std::vector<int64_t> permutation) {
  if (const Vertex* inner = x->made_by("Transpose"); inner != nullptr && x->shape) {
    const std::vector<int64_t> first = permutation_of(*inner);
    for (int64_t& axis : permutation) axis = first.at(axis);
    x = inner->in(0);
  }
  if (std::ranges::is_sorted(permutation)) return x;
  return network.add("Transpose", {x}, {{"perm", permutation}});
}

Wire* add_cast(Network& network, Wire* x, DType to) {
  if (x->dtype == to) return x;
  return network.add("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
}

Wire* add_dims(Network& network, Wire* x, const std::vector<int64_t>& axes) {
  Sizes sizes;
  for (const int64_t axis : axes) sizes.push_back(x->dim(axis));
  if (const auto values = fixed_values(sizes)) return network.ints(*values);
  return network.add("Gather", {network.add("Shape", {x}), network.ints(axes)});
}

Wire* add_concat(Network& network, const std::vector<Wire*>& vectors) {
  if (vectors.size() == 1) return vectors.front();
  return network.add("Concat", vectors, {{"axis", int64_t{0}}});
}

Wire* add_filled(Network& network, DType type, const Shape& shape, double value) {
  Tensor tensor(DType::f64, shape);
  std::ranges::fill(tensor.values<double>(), value);
  return network.constant(convert(tensor, type));
}

std::string identity_of(const Tensor& tensor) {
  std::string key{static_cast<char>(tensor.dtype()), static_cast<char>(tensor.rank())};
  key.append(reinterpret_cast<const char*>(tensor.shape().data()), tensor.shape().size() * sizeof(int64_t));
  return key.append(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
}

}  // namespace pdiff::passes
