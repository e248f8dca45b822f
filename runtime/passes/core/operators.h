#pragma once

#include <optional>
#include <vector>

#include "runtime/passes/core/network.h"

// What kind of thing a node does, and its arguments in whichever form its opset gives them.
namespace pdiff::passes {

/// Each element of the result comes from the elements in the same place of its broadcast inputs.
bool is_elementwise(const Vertex& vertex);
/// The same elements in the same order.
bool only_reshapes(const Vertex& vertex);
/// How many of the first inputs the node only picks elements from; 0 for other nodes.
size_t moved_inputs(const Node& node);
inline size_t moved_inputs(const Vertex& vertex) { return moved_inputs(vertex.node); }
/// Its first result provably equals one input, which this is; otherwise null.
Wire* unchanged_input(const Vertex& vertex);

bool is_cast(const Vertex& vertex);
bool is_quantizer(const Vertex& vertex);
bool is_dequantizer(const Vertex& vertex);
/// Whether `wide` has every value of `narrow`.
bool holds_all(DType wide, DType narrow);
/// A Cast between floats that rounds.
bool starts_lossy_round_trip(const Vertex& vertex);
/// Of a CastLike whose type is known.
Node as_plain_cast(const Vertex& vertex);

/// The attribute, or else the constant input; empty if neither is given, and absent if it is not constant.
std::optional<std::vector<int64_t>> ints_argument(const Vertex& vertex, std::string_view attribute, size_t input);
/// Sorted and not negative.
std::optional<std::vector<int64_t>> reduced_axes(const Vertex& reduction);
/// Of a Transpose whose rank is known.
std::vector<int64_t> permutation_of(const Vertex& transpose);

/// What a Slice or Split takes along one axis. The bounds are as ONNX's Slice writes them.
struct Cut {
  int64_t axis = 0;  // not negative
  Size start;
  Size end;
  int64_t step = 1;
};

/// Absent unless the rank and every bound are known.
std::optional<std::vector<Cut>> cuts_of(const Vertex& slice);
/// The indices that a cut with fixed bounds takes from an axis of this size.
std::optional<std::vector<int64_t>> indices_of(const Cut& cut, const Size& size);

/// The labels of an Einsum's operands and then of its result. Empty with an ellipsis or an implicit result.
std::vector<std::string> einsum_labels(const Vertex& einsum);

/// Whether broadcasting `small` against `large` provably gives the shape of `large`.
bool broadcasts_to(const Wire& small, const Wire& large);

}  // namespace pdiff::passes
