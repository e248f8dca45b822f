#include "runtime/precision/emulation.h"

#include <algorithm>
#include <utility>

#include "runtime/ops/core/op.h"
#include "runtime/ops/core/registry.h"
#include "runtime/precision/rounding_plan.h"

namespace pdiff {
namespace {

void round_to_type(Op& op) {
  const auto format = format_of(dtype_from_onnx(op.node().get<int64_t>("to")));
  if (!format) fail("it needs a narrow float type");
  op.set_output(prim::round(op.input(0), Rounding::to(*format)));
}

const OpFamily kFamily{{"pdiff::Round", round_to_type}};

class Rewriter {
 public:
  Rewriter(const Graph& graph, const ElementTypes& types, const Policy& policy)
      : source_(graph), types_(types), policy_(policy), plan_(graph, types, policy) {}

  Graph rewrite() {
    result_ = {.name = source_.name, .inputs = source_.inputs, .outputs = source_.outputs};
    for (ValueInfo& input : result_.inputs) {
      if (plan_.is_rounded(input.name)) input.name = add_rounding(input.name);
    }
    for (const auto& [name, weight] : source_.initializers) {
      result_.initializers.emplace(plan_.is_rounded(name) ? exact_name(name) : name, weight);
      if (plan_.is_rounded(name)) unrounded_weights_.insert(name);
    }
    for (size_t index = 0; index < source_.nodes.size(); ++index) rewrite_node(index);
    for (const ValueInfo& output : source_.outputs) round_weight(output.name);
    return std::move(result_);
  }

 private:
  std::string exact_name(const std::string& name) const {
    std::string exact = name + "~exact";
    while (types_.contains(exact)) exact += '~';
    return exact;
  }

  /// Returns the name that the tensor has before the rounding.
  std::string add_rounding(const std::string& name) {
    result_.nodes.push_back(
        {.op = "Round",
         .domain = "pdiff",
         .opset = 1,
         .inputs = {exact_name(name)},
         .outputs = {name},
         .attributes = {{"to", static_cast<int64_t>(policy_.defaults.activation_format().element)}}});
    return result_.nodes.back().inputs[0];
  }

  /// A weight is rounded just before its first reader, so that the rounded copy, if there is one, is short-lived.
  void round_weight(const std::string& name) {
    if (unrounded_weights_.erase(name) != 0) add_rounding(name);
  }

  void rewrite_node(size_t index) {
    Node node = source_.nodes[index];
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      std::string& name = node.inputs[input];
      if (plan_.is_rounded(name) && !plan_.reads_rounded(index, input)) name = exact_name(name);
    }
    for (const std::string& name : names_read_by(node)) round_weight(name);
    for (Attribute& attribute : node.attributes) {
      auto* subgraph = std::get_if<Subgraph>(&attribute.value);
      if (subgraph == nullptr || plan_.role(index) != RoundingPlan::Role::narrow) continue;
      const ElementTypes types = infer_element_types(**subgraph, source_.nodes[index], types_);
      *subgraph = std::make_shared<const Graph>(Rewriter(**subgraph, types, policy_).rewrite());
    }
    for (std::string& name : node.outputs) {
      if (plan_.is_rounded(name)) name = exact_name(name);
    }
    node.name = source_.nodes[index].label();
    result_.nodes.push_back(std::move(node));
    for (const std::string& name : source_.nodes[index].outputs) {
      if (plan_.is_rounded(name)) add_rounding(name);
    }
  }

  const Graph& source_;
  const ElementTypes& types_;
  const Policy& policy_;
  RoundingPlan plan_;
  Graph result_;
  std::unordered_set<std::string> unrounded_weights_;
};

/// Whether the node's small integers stand for real numbers.
bool is_quantized(const Node& node) {
  const std::string& op = node.op;
  return op.find("uantize") != std::string::npos || op.find("Integer") != std::string::npos ||
         op.find("NBits") != std::string::npos || op.starts_with("QLinear") || op == "QGemm" || op == "QAttention";
}

int narrowest_bits(const Graph& graph, const ElementTypes& types) {
  int bits = 32;
  for (const auto& [name, type] : types) {
    if (is_narrow_float(type)) bits = std::min(bits, bits_of(type));
  }
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&attribute.value)) {
        bits = std::min(bits, narrowest_bits(**subgraph, infer_element_types(**subgraph, node, types)));
      }
    }
    if (!is_quantized(node)) continue;
    for (const std::string& name : node.inputs) {
      const auto type = types.find(name);
      if (type != types.end() && is_integer(type->second)) bits = std::min(bits, bits_of(type->second));
    }
  }
  return bits;
}

}  // namespace

Model emulate(const Model& model, const Policy& policy) {
  if (!policy.emulates()) return model;
  require(!policy.quantizes(), "{} cannot be emulated yet", policy.name());
  const ElementTypes types = infer_element_types(model.graph);
  return {model.path, Rewriter(model.graph, types, policy).rewrite(), model.opsets, model.origin};
}

int narrowest_bits(const Model& model) { return narrowest_bits(model.graph, infer_element_types(model.graph)); }

}  // namespace pdiff
