#include "runtime/precision/emulation.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/ops/core/op.h"
#include "runtime/ops/core/registry.h"
#include "runtime/ops/nn/product.h"
#include "runtime/precision/description.h"
#include "runtime/precision/smoothing.h"
#include "runtime/precision/versions.h"

namespace pdiff {
namespace {

void round_to_type(Op& op) {
  const auto format = format_of(dtype_from_onnx(op.node().get<int64_t>("to")));
  if (!format) fail("it needs a narrow float type");
  op.set_output(prim::round(op.input(0), Rounding::to(*format)));
}

const OpFamily kFamily{{"pdiff::Round", round_to_type}};

bool sums_products(const Node& node) {
  return std::ranges::any_of(std::array{"MatMul", "Gemm", "Conv", "Einsum", "Attention", "LSTM", "GRU", "RNN"},
                             [&](const char* part) { return node.op.contains(part); });
}

class Rewriter {
 public:
  Rewriter(const Graph& graph, const ElementTypes& types, const RoundingPlan& plan, const Policy& policy,
           Emulation& notes, bool nested)
      : source_(graph),
        policy_(policy),
        notes_(notes),
        plan_(plan),
        builder_(graph),
        versions_(builder_, plan, types, policy, notes.warnings, nested),
        isolated_(policy.view == Policy::View::per_layer && !nested) {}

  Graph rewrite() {
    for (ValueInfo& input : builder_.graph.inputs) {
      const std::string name = input.name;
      input.name = versions_.define(name);
      versions_.add_named(name);
    }
    for (const auto& [name, weight] : source_.initializers)
      builder_.graph.initializers.emplace(versions_.define(name), weight);
    for (size_t index = 0; index < source_.nodes.size(); ++index) {
      if (isolated_) add_reference(index);
      rewrite_node(index);
    }
    for (const ValueInfo& output : source_.outputs) versions_.add_named(output.name);
    return std::move(builder_.graph);
  }

  TensorFormats take_formats() { return versions_.take_formats(); }

 private:
  /// The node as the reference runs it, to feed the layers after it.
  void add_reference(size_t index) {
    Node node = source_.nodes[index];
    node.name = node.label();
    Renames renames;
    for (const std::string& name : names_read_by(node)) renames[name] = versions_.source_of(name);
    for (const std::string& name : node.outputs) {
      if (!name.empty()) renames[name] = versions_.define_reference(name);
    }
    rename_tensors(node, renames);
    builder_.graph.nodes.push_back(std::move(node));
  }

  void rewrite_subgraphs(size_t index, Node& node) {
    if (plan_.role(index) != RoundingPlan::Role::narrow && !policy_.defaults.activation_format().is_exact()) return;
    for (Attribute& attribute : node.attributes) {
      auto* subgraph = std::get_if<Subgraph>(&attribute.value);
      const RoundingPlan::Inner* inner = subgraph != nullptr ? plan_.inner(index, *subgraph) : nullptr;
      if (inner == nullptr) continue;
      *subgraph = std::make_shared<const Graph>(
          Rewriter(*inner->source, inner->types, inner->plan, policy_, notes_, true).rewrite());
    }
  }

  void rewrite_node(size_t index) {
    const Node& original = source_.nodes[index];
    Node node = original;
    if (policy_.view != Policy::View::file) node.name = original.label();
    rewrite_subgraphs(index, node);
    Renames captured;
    for (const std::string& name : captured_names(original)) captured[name] = versions_.read_named(name);
    rename_tensors(node, captured);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (!node.inputs[input].empty()) node.inputs[input] = versions_.read(original, index, input);
    }
    if (sums_products(original) && plan_.role(index) != RoundingPlan::Role::indexing) finish_product(index, node);
    for (std::string& name : node.outputs) {
      if (!name.empty()) name = versions_.define(name);
    }
    builder_.graph.nodes.push_back(std::move(node));
    for (const std::string& name : original.outputs) versions_.add_named(name);
  }

  void finish_product(size_t index, Node& node) {
    const Formats& formats = plan_.formats(index);
    if (const auto accumulator = format_of(formats.accumulator.value_or(DType::f32))) {
      node.set(nn::kAccumulatorAttribute, std::string(accumulator->name));
    }
    if (!is_product(node) || node.inputs.size() < 3 || !plan_.stored().is_fixed(source_.nodes[index].inputs[2])) return;
    const bool is_narrow = formats.activation_format().bits() <= 8;
    if (formats.bias.value_or(is_narrow ? DType::i32 : DType::f32) != DType::i32) return;
    if (auto bias = versions_.read_integer_bias(source_.nodes[index], node)) node.inputs[2] = std::move(*bias);
  }

  const Graph& source_;
  const Policy& policy_;
  Emulation& notes_;
  const RoundingPlan& plan_;
  GraphBuilder builder_;
  Versions versions_;
  bool isolated_;
};

int narrowest_bits(const Graph& graph, const ElementTypes& types) {
  int bits = 32;
  std::unordered_set<std::string> live;  // a leftover that reaches no output must not lower the gate
  for (const ValueInfo& output : graph.outputs) live.insert(output.name);
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    if (std::ranges::none_of(node.outputs, [&](const std::string& name) { return live.contains(name); })) continue;
    for (std::string& name : names_read_by(node)) live.insert(std::move(name));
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
  for (const auto& [name, type] : types) {
    if (is_narrow_float(type) && live.contains(name)) bits = std::min(bits, bits_of(type));
  }
  return bits;
}

}  // namespace

Emulation plan_emulation(const Model& model, const Policy& policy) {
  if (!policy.emulates()) return {.model = model, .warnings = warnings_about(policy)};
  if (policy.smoothing) {
    Policy rest = policy;
    const Model smoothed = smooth(model, rest);
    return plan_emulation(smoothed, rest);
  }
  const ElementTypes types = infer_element_types(model.graph);
  Emulation result{.warnings = warnings_about(policy)};
  const RoundingPlan plan(model.graph, types, policy);
  Rewriter rewriter(model.graph, types, plan, policy, result, false);
  result.model = {model.path, rewriter.rewrite(), model.opsets, model.origin};
  result.formats = rewriter.take_formats();
  if (policy.device_arithmetic && policy.view != Policy::View::file && policy.view != Policy::View::weights_only) {
    policy.device_arithmetic(result.model);
  }
  return result;
}

Model emulate(const Model& model, const Policy& policy) { return plan_emulation(model, policy).model; }

int narrowest_bits(const Model& model) { return narrowest_bits(model.graph, infer_element_types(model.graph)); }

}  // namespace pdiff
