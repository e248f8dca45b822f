#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

class Op;

/// The newest version of ONNX's own domain whose semantics the operators follow.
inline constexpr int kNewestOpset = 29;

/// The declared type of one output, from those of the inputs. An omitted input's is undefined.
using TypeRule = DType (*)(const Node& node, std::span<const DType> inputs, size_t output);

template <size_t index>
DType like_input(const Node& /*node*/, std::span<const DType> inputs, size_t /*output*/) {
  return index < inputs.size() ? inputs[index] : DType::undefined;
}

template <DType dtype>
DType always(const Node& /*node*/, std::span<const DType> /*inputs*/, size_t /*output*/) {
  return dtype;
}

/// A set of input positions.
template <class... Index>
constexpr uint32_t inputs_at(Index... index) {
  return ((uint32_t{1} << index) | ...);
}

struct OpDefinition {
  std::string_view name;  // "Add", or "com.microsoft::Gelu" outside ONNX's own domain
  void (*lower)(Op& op) = nullptr;
  TypeRule type = like_input<0>;
  /// Inputs that are only shapes, axes, indices or a source of type and shape. Floats there are never rounded.
  uint32_t index_inputs = 0;
};

/// A file of operators registers them with one `const OpFamily kFamily{{...}}`.
struct OpFamily {
  OpFamily(std::initializer_list<OpDefinition> definitions);
};

/// The node's operator as OpDefinition::name spells it.
std::string qualified_op(const Node& node);

/// Null if unsupported.
const OpDefinition* find_op(const Node& node);

/// Whether the node, or one in its subgraphs, may draw random values: it is then no function of its inputs.
bool draws_random_values(const Node& node);

/// Sorted.
std::vector<std::string> supported_ops();

/// The graph's operators that have no definition, subgraphs included: sorted, each once.
std::vector<std::string> unsupported_ops(const Graph& graph);

}  // namespace pdiff
