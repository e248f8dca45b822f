#include "runtime/io/onnx/functions.h"

#include <algorithm>

#include "runtime/graph/error.h"
#include "runtime/io/onnx/later_fields.h"

namespace pdiff {

Opsets read_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const auto& opset : imports) {
    require(opset.version() >= 0 && opset.version() <= INT32_MAX, "opset {} is not a version", opset.version());
    int& version = opsets[canonical_domain(opset.domain())];
    version = std::max(version, static_cast<int>(opset.version()));
  }
  return opsets;
}

Functions::Functions(const onnx::ModelProto& model, ModelSource& source) {
  for (const onnx::FunctionProto& proto : model.functions()) {
    Function function{&proto, read_opsets(proto.opset_import()), attribute_defaults(proto, source)};
    const std::tuple key{canonical_domain(proto.domain()), proto.name(), overload_of(proto)};
    require(functions_.emplace(key, std::move(function)).second, "function '{}' is defined twice", proto.name());
  }
}

const Function* Functions::called_by(const onnx::NodeProto& node) const {
  if (empty()) return nullptr;
  const auto found = functions_.find({canonical_domain(node.domain()), node.op_type(), overload_of(node)});
  return found != functions_.end() ? &found->second : nullptr;
}

void Functions::check_expansion(const onnx::GraphProto& graph) { expanded_size(graph.node(), false, 0); }

int64_t Functions::expanded_size(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, bool inlined,
                                 int depth) {
  constexpr int64_t kBeingMeasured = -1;
  check_nesting(depth);
  int64_t size = inlined ? nodes.size() : 0;
  for (const onnx::NodeProto& node : nodes) {
    for (const auto& attribute : node.attribute()) {
      if (attribute.has_g()) size += expanded_size(attribute.g().node(), inlined, depth + 1);
    }
    if (const Function* function = called_by(node)) {
      const auto [known, is_new] = sizes_.try_emplace(function, kBeingMeasured);
      if (is_new) known->second = expanded_size(function->proto->node(), true, depth + 1);
      require(known->second != kBeingMeasured, "function '{}' calls itself", node.op_type());
      size += known->second;
    }
    check_inlined_nodes(size);
  }
  return size;
}

void check_nesting(int depth) {
  require(depth <= kMaxNesting, "subgraphs and functions nest deeper than the limit of {}", kMaxNesting);
}

void check_inlined_nodes(int64_t count) {
  require(count <= kMaxInlinedNodes, "local functions expand past the limit of {} nodes", kMaxInlinedNodes);
}

}  // namespace pdiff
