#include "runtime/drift/integer_outputs.h"

#include <algorithm>

#include "runtime/drift/diagnosis/run_graph.h"

namespace pdiff {
namespace {

/// The tensor whose values reach this one, at most moved, picked or cast.
std::string origin_of(std::string tensor, const Dataflow& flow) {
  for (const Node* node = flow.producer(tensor); node != nullptr; node = flow.producer(tensor)) {
    const bool hands_on =
        diagnosis::is_rearranging(*node) || node->is("Split") ||
        (tensor == node->outputs[0] && is_one_of(*node, {"Identity", "Cast", "CastLike", "Clip", "Concat", "Gather",
                                                         "Pad", "MaxPool", "Resize", "DepthToSpace", "SpaceToDepth"}));
    if (!hands_on) break;
    tensor = node->inputs[0];
  }
  return tensor;
}

bool makes_codes(const Node& node) {
  return node.op.starts_with("QLinear") ||
         is_one_of(node, {"QuantizeLinear", "DynamicQuantizeLinear", "QGemm", "MatMulInteger", "ConvInteger"});
}

/// Empty where the operator's result has none.
std::string_view zero_point_of(const Node& node) {
  if (is_one_of(node, {"QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"})) return input_at(node, 7);
  if (is_one_of(node, {"QuantizeLinear"})) return input_at(node, 2);
  if (is_one_of(node, {"QLinearConcat"})) return input_at(node, 1);
  if (is_one_of(node, {"QGemm", "QLinearWhere"})) return input_at(node, 8);
  return node.op.starts_with("QLinear") ? input_at(node, 4) : std::string_view();
}

}  // namespace

IntegerOutputs classify_integer_outputs(const Graph& graph) {
  if (std::ranges::all_of(graph.outputs, [](const ValueInfo& output) { return is_float(output.dtype); })) return {};
  const Dataflow flow(graph);
  ElementTypes types = infer_element_types(graph);
  IntegerOutputs result;
  for (const ValueInfo& output : graph.outputs) {
    const DType type = output.dtype != DType::undefined ? output.dtype : types[output.name];
    if (!is_integer(type) && type != DType::boolean) continue;
    const std::string origin = origin_of(output.name, flow);
    const Node* maker = flow.producer(origin);
    if (type != DType::boolean && maker != nullptr && makes_codes(*maker)) {
      const std::vector<double> zero_point = flow.constant(zero_point_of(*maker));
      if (zero_point.size() == 1) result.zero_points[output.name] = zero_point[0];
    } else if (type == DType::boolean || bits_of(type) > 16 || !is_float(types[origin])) {
      result.labels.insert(output.name);
    }
  }
  return result;
}

}  // namespace pdiff
