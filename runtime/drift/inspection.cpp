#include "runtime/drift/inspection.h"

#include "runtime/ops/core/registry.h"

namespace pdiff {

Inspection inspect(const Model& model) {
  const Graph& graph = model.graph;
  Inspection result{model.path, model.opsets, graph.inputs, graph.outputs};
  for_each_node(graph, [&](const Node& node) { ++result.operators[qualified_op(node)]; });
  for (const auto& entry : graph.initializers) {
    const TensorType& type = entry.second.type();
    result.weight_bytes[std::string(name_of(type.dtype))] += (element_count(type.shape) * bits_of(type.dtype) + 7) / 8;
  }
  result.unsupported = unsupported_ops(graph);
  result.quantization = quantized_edges(graph);
  return result;
}

}  // namespace pdiff
