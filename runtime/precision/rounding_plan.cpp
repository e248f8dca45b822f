#include "runtime/precision/rounding_plan.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "runtime/graph/error.h"
#include "runtime/passes/patterns.h"

namespace pdiff {
namespace {

constexpr NumberFormat kExact;

NumberFormat without_scales(const NumberFormat& format) { return format.is_scaled() ? kExact : format; }
NumberFormat without_groups(const NumberFormat& format) { return format.is_grouped() ? kExact : format; }

/// Stored inputs that an integer device takes as settings of the operator, and not as tensors of codes.
bool is_setting(const Node& node, size_t input) {
  if (is_product(node)) return input == 2;
  return input > 0 && (is_any(node, {"Pow", "Clip", "Pad", "NonMaxSuppression"}) ||
                       node.op.ends_with("Normalization") || is_quantized(node));
}

NumberFormat signed_symmetric(NumberFormat format) {
  if (format.element == DType::u16) format.element = DType::i16;
  if (format.element == DType::u8) format.element = DType::i8;
  if (format.element == DType::u4) format.element = DType::i4;
  format.symmetric = true;
  return format;
}

/// Whether a reader that wants one format can take the values of another as they are.
bool takes(const NumberFormat& wanted, const NumberFormat& held) {
  return wanted.is_exact() || (!wanted.is_grouped() && is_integer(wanted.element) && is_integer(held.element) &&
                               wanted.bits() >= held.bits() && is_narrower(held, wanted));
}

}  // namespace

bool is_quantized(const Node& node) {
  const std::string& op = node.op;
  return op.contains("uantize") || op.contains("Integer") || op.contains("NBits") || op.starts_with("QLinear") ||
         op == "QGemm" || op == "QAttention";
}

bool has_roundable_type(const ElementTypes& types, const std::string& tensor) {
  const auto type = types.find(tensor);
  return type != types.end() && is_float(type->second) && bits_of(type->second) >= 16 && bits_of(type->second) <= 32;
}

RoundingPlan::RoundingPlan(const Graph& graph, const ElementTypes& types, const Policy& policy, const Formats* outer)
    : graph_(graph),
      types_(types),
      scheme_(policy.scheme),
      stored_(graph),
      fused_group_(graph.nodes.size()),
      unvarying_(find_unvarying(graph)) {
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& output : graph.nodes[index].outputs) producers_.emplace(output, index);
  }
  assign_formats(policy, outer);
  if (policy.keep_casts) find_after_casts();
  find_indexing();
  find_fused(policy.scheme);
  find_made();
  find_held(policy);
}

void RoundingPlan::assign_formats(const Policy& policy, const Formats* outer) {
  const Formats& defaults = outer != nullptr ? *outer : policy.defaults;
  default_ =
      outer != nullptr ? without_scales(defaults.activation_format()) : without_groups(defaults.activation_format());
  formats_.assign(graph_.nodes.size(), defaults);
  for (const Rule& rule : policy.rules) {
    for (const size_t index : select_nodes(graph_, rule.selector)) formats_[index].override_with(rule.formats);
  }
  for (const Formats& formats : formats_)
    kept_whole_.push_back(formats.activation_format().is_exact() && !defaults.activation_format().is_exact());
  for (const size_t index : select_nodes(graph_, {.globs = policy.keep_fp32})) {
    formats_[index] = {};
    kept_whole_[index] = true;
  }
  if (outer != nullptr) asked_ = formats_;
  for (size_t index = 0; index < formats_.size(); ++index) {
    Formats& formats = formats_[index];
    const Node& node = graph_.nodes[index];
    if (outer != nullptr || (!node.outputs.empty() && stored_.is_fixed(node.outputs[0]))) {
      formats.weights = without_scales(formats.weight_format());
      formats.activations = without_scales(formats.activation_format());
      if (formats.output && formats.output->is_scaled()) formats.output.reset();
    }
    roles_.push_back(formats.activation_format().is_exact() ? Role::island : Role::narrow);
  }
}

void RoundingPlan::find_fused(const Scheme& scheme) {
  std::vector<std::vector<size_t>> groups;
  for (PatternMatch& match : scheme.fused_patterns.empty() ? std::vector<PatternMatch>{} : find_patterns(graph_)) {
    if (!std::ranges::contains(scheme.fused_patterns, name_of(match.kind))) continue;
    groups.push_back(std::move(match.nodes));
    fused_numbers_.insert(match.numbers.begin(), match.numbers.end());
  }
  if (scheme.fuse_clamps) {
    std::unordered_map<std::string, int> readers;
    for (const ValueInfo& output : graph_.outputs) ++readers[output.name];
    for (const Node& node : graph_.nodes) {
      for (const std::string& name : data_read_by(node)) ++readers[name];
    }
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Node& clamp = graph_.nodes[index];
      const Node* source =
          is_any(clamp, {"Relu", "Clip"}) && !clamp.inputs.empty() ? producer(clamp.inputs[0]) : nullptr;
      if (source != nullptr && (is_product(*source) || source->is("Add")) && readers[clamp.inputs[0]] == 1) {
        groups.push_back({producers_.at(clamp.inputs[0]), index});
      }
    }
  }
  // An attention takes over the softmax within it.
  std::ranges::stable_sort(groups, {}, [](const std::vector<size_t>& nodes) { return nodes.size(); });
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const size_t index : groups[group]) fused_group_[index] = group + 1;
  }
}

const Node* RoundingPlan::producer(const std::string& tensor) const {
  const auto found = producers_.find(tensor);
  return found == producers_.end() ? nullptr : &graph_.nodes[found->second];
}

RoundingPlan::Role RoundingPlan::role_of_producer(const std::string& tensor) const {
  const auto producer = producers_.find(tensor);
  return producer == producers_.end() ? Role::narrow : roles_[producer->second];
}

/// A Cast to float32 holds for what is computed from such Casts and from constants alone, up to a weight matrix.
void RoundingPlan::find_after_casts() {
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const Node& node = graph_.nodes[index];
    if (roles_[index] != Role::narrow) continue;
    const bool product = is_any(node, {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"});
    bool follows_cast = false;
    bool mixes = false;
    for (const std::string& name : data_read_by(node)) {
      const auto type = types_.find(name);
      if (type == types_.end() || !is_float(type->second)) continue;
      const bool kept = role_of_producer(name) == Role::after_cast;
      follows_cast |= kept;
      mixes |= stored_.contains(name) ? product && stored_.is_matrix(name) : !kept;
    }
    const bool widens = node.is("Cast") && node.get_int("to", 0) == static_cast<int64_t>(DType::f32);
    if (widens || (follows_cast && !mixes)) roles_[index] = Role::after_cast;
  }
}

void RoundingPlan::find_indexing() {
  std::unordered_set<std::string> data;
  for (const ValueInfo& output : graph_.outputs) data.insert(output.name);
  for (size_t index = graph_.nodes.size(); index-- > 0;) {
    const Node& node = graph_.nodes[index];
    // These choose by their input's values, which a device has rounded.
    const bool chooses = is_any(node, {"ArgMax", "ArgMin", "TopK", "NonZero", "NonMaxSuppression", "MaxPool", "Unique",
                                       "Multinomial", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}) &&
                         std::ranges::any_of(node.inputs, [&](const std::string& name) {
                           return types_.contains(name) && is_float(types_.at(name)) && !unvarying_.contains(name);
                         });
    // A size or a position that passes through floats, whatever reads it later.
    const bool makes_size = node.is("Cast") && node.outputs.size() == 1 && unvarying_.contains(node.outputs[0]) &&
                            types_.contains(node.outputs[0]) && is_integer(types_.at(node.outputs[0]));
    const auto is_data = [&](const std::string& name) { return data.contains(name); };
    if (chooses || (!makes_size && std::ranges::any_of(node.outputs, is_data))) {
      for (std::string& name : data_read_by(node)) data.insert(std::move(name));
    } else {
      roles_[index] = Role::indexing;
    }
  }
}

bool RoundingPlan::keeps_range(const Node& node) const {
  return node.domain.empty() && !node.inputs.empty() && std::ranges::contains(scheme_.range_keeping_ops, node.op);
}

bool RoundingPlan::is_fused_edge(size_t reader, const std::string& tensor) const {
  const auto from = producers_.find(tensor);
  if (fused_group_[reader] == 0) return false;
  return fused_numbers_.contains(tensor) ||
         (from != producers_.end() && fused_group_[from->second] == fused_group_[reader]);
}

void RoundingPlan::find_made() {
  for (const auto& [name, type] : types_) {
    if (is_roundable(name)) tensors_[name].made = stored_.is_fixed(name) ? without_scales(default_) : default_;
  }
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const Node& node = graph_.nodes[index];
    NumberFormat made = roles_[index] == Role::narrow ? without_groups(formats_[index].activation_format()) : kExact;
    if (made.is_scaled() && keeps_range(node) && is_roundable(node.inputs[0]) && !stored_.contains(node.inputs[0])) {
      made = tensors_.at(node.inputs[0]).made;
    }
    for (const std::string& name : node.outputs) {
      if (is_roundable(name)) tensors_.at(name).made = formats_[index].output.value_or(made);
    }
  }
}

NumberFormat RoundingPlan::wanted_by(size_t index, size_t input) const {
  const Node& node = graph_.nodes[index];
  const std::string& tensor = node.inputs[input];
  if (roles_[index] == Role::after_cast) return stored_.contains(tensor) ? kExact : tensors_.at(tensor).made;
  const Formats& formats = formats_[index];
  const std::optional<size_t> weight = stored_.weight_input(node);
  if (weight == input) return formats.weight_format();
  const NumberFormat format = formats.activation_format();
  if (is_product(node) && input < 2) {
    return scheme_.symmetric_matmul_operands && node.is("MatMul") && !weight ? signed_symmetric(format) : format;
  }
  if (is_product(node) && formats.bias == DType::f32) return kExact;
  if (stored_.is_fixed(tensor) && (is_setting(node, input) || (fused_group_[index] != 0 && !node.is("Add")))) {
    return without_scales(format);
  }
  return without_groups(format);
}

void RoundingPlan::settle(const std::string& name, const std::optional<NumberFormat>& output) {
  if (!is_roundable(name)) return;
  TensorPlan& tensor = tensors_.at(name);
  if (stored_.is_fixed(name))
    std::erase_if(tensor.wanted, [](const NumberFormat& format) { return format.is_scaled(); });
  if (tensor.wanted.empty()) return;
  for (NumberFormat& format : tensor.wanted) {
    if (format.is_grouped()) format = tensor.made;
  }
  const auto [narrowest, widest] = std::ranges::minmax(tensor.wanted, is_narrower);
  tensor.held = output.value_or(std::clamp(tensor.made, narrowest, widest, is_narrower));
  tensor.named = std::min(narrowest, tensor.held, is_narrower);
  if (tensor.as_output) tensor.named = takes(*tensor.as_output, tensor.held) ? tensor.held : *tensor.as_output;
}

RoundingPlan::Inner::Inner(Subgraph subgraph, const Node& owner, const RoundingPlan& outer, const Policy& policy,
                           const Formats& formats)
    : source(std::move(subgraph)),
      graph(with_outer_weights(source, outer.stored_)),
      types(infer_element_types(*source, owner, outer.types_)),
      plan(graph, types, policy, &formats) {}

/// What only islands within the node's subgraphs read stays exact.
void RoundingPlan::plan_subgraphs(size_t index, const Policy& policy) {
  const Node& node = graph_.nodes[index];
  const NumberFormat format = without_groups(formats_[index].activation_format());
  for (const Attribute& attribute : node.attributes) {
    const auto* subgraph = std::get_if<Subgraph>(&attribute.value);
    if (subgraph == nullptr) continue;
    std::shared_ptr<const Inner> inner;
    if (!kept_whole_[index]) {
      inner =
          std::make_shared<const Inner>(*subgraph, node, *this, policy, (asked_.empty() ? formats_ : asked_)[index]);
      inner_.emplace(index, inner);
    }
    for (const std::string& name : captured_names(node)) {
      if (!is_roundable(name)) continue;
      const bool exact = !inner || (!format.is_scaled() && inner->plan.held_in(name).is_exact());
      tensors_.at(name).wanted.push_back(exact ? kExact : format);
    }
  }
}

const RoundingPlan::Inner* RoundingPlan::inner(size_t node, const Subgraph& subgraph) const {
  for (auto [entry, end] = inner_.equal_range(node); entry != end; ++entry) {
    if (entry->second->source == subgraph) return entry->second.get();
  }
  return nullptr;
}

/// Nodes that only move values need no scales of their own: what enters and leaves the subgraph has them.
bool RoundingPlan::computes_with_scales(size_t index) const {
  const Node& node = graph_.nodes[index];
  const Formats& formats = asked_[index];
  const auto is_activation = [&](const std::string& name) { return is_roundable(name) && !stored_.is_fixed(name); };
  if (roles_[index] == Role::indexing || inner_.contains(index) || keeps_range(node) ||
      is_any(node, {"Concat", "ConstantOfShape"}) || std::ranges::none_of(node.outputs, is_activation)) {
    return false;
  }
  return formats.activation_format().is_scaled() || formats.output.value_or(kExact).is_scaled() ||
         (stored_.weight_input(node) && formats.weight_format().is_scaled());
}

const Node* RoundingPlan::first_unscaled_within(size_t node) const {
  for (auto [entry, end] = inner_.equal_range(node); entry != end; ++entry) {
    const RoundingPlan& plan = entry->second->plan;
    for (size_t index = 0; index < plan.graph_.nodes.size(); ++index) {
      if (plan.computes_with_scales(index)) return &plan.graph_.nodes[index];
      if (const Node* deeper = plan.first_unscaled_within(index)) return deeper;
    }
  }
  return nullptr;
}

void RoundingPlan::require_no_scales_in_subgraphs() const {
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const Node* unscaled = first_unscaled_within(index);
    if (unscaled == nullptr) continue;
    const Node& owner = graph_.nodes[index];
    fail(
        "formats with scales cannot be applied inside the {} '{}', which holds the {} '{}': {}leave it unquantized "
        "with --keep-fp32 '{}'",
        owner.op, owner.label(), unscaled->op, unscaled->label(),
        owner.is("If") ? "choose a branch first with `optimize --passes simplify --freeze INPUT=VALUE` (or --dim), or "
                       : "",
        owner.label());
  }
}

void require_no_scales_in_subgraphs(const Graph& graph, const Policy& policy) {
  if (!policy.quantizes() || std::ranges::none_of(graph.nodes, has_subgraphs)) return;
  const ElementTypes types = infer_element_types(graph);
  RoundingPlan(graph, types, policy).require_no_scales_in_subgraphs();
}

/// Readers come first, so that a weight's Transpose or Cast can follow the island that alone reads it.
void RoundingPlan::find_held(const Policy& policy) {
  for (const ValueInfo& output : graph_.outputs) {
    if (!is_roundable(output.name)) continue;
    TensorPlan& tensor = tensors_.at(output.name);
    tensor.as_output = tensor.made.is_exact() ? without_scales(default_) : tensor.made;
    tensor.wanted.push_back(*tensor.as_output);
  }
  for (size_t index = graph_.nodes.size(); index-- > 0;) {
    const Node& node = graph_.nodes[index];
    if (roles_[index] == Role::indexing) continue;
    Formats& formats = formats_[index];
    NumberFormat widest_held = kExact;
    bool first = true;
    for (const std::string& name : node.outputs) {
      settle(name, formats.output);
      if (!is_roundable(name) || tensors_.at(name).wanted.empty()) continue;
      widest_held = std::exchange(first, false) ? held_in(name) : std::max(widest_held, held_in(name), is_narrower);
    }
    if (roles_[index] == Role::narrow && std::ranges::all_of(node.outputs, [&](const std::string& name) {
          return (stored_.contains(name) || fused_numbers_.contains(name)) && held_in(name).is_exact();
        })) {
      roles_[index] = Role::island;
      formats = {};
    }
    if (formats.activation_format().is_scaled() && keeps_range(node) && !first) formats.activations = widest_held;
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const std::string& name = node.inputs[input];
      if (!is_roundable(name) || is_index_input(node, input) || is_fused_edge(index, name)) continue;
      tensors_.at(name).wanted.push_back(wanted_by(index, input));
    }
    plan_subgraphs(index, policy);
  }
  for (const auto& entry : tensors_) {
    if (producer(entry.first) == nullptr) settle(entry.first, std::nullopt);
  }
}

NumberFormat RoundingPlan::held_in(const std::string& tensor) const {
  return is_roundable(tensor) ? tensors_.at(tensor).held : kExact;
}

NumberFormat RoundingPlan::named_in(const std::string& tensor) const {
  return is_roundable(tensor) ? tensors_.at(tensor).named : kExact;
}

NumberFormat RoundingPlan::read_in(size_t node, size_t input) const {
  const std::string& tensor = graph_.nodes[node].inputs[input];
  if (!is_roundable(tensor) || is_index_input(graph_.nodes[node], input) || is_fused_edge(node, tensor)) return kExact;
  // An index taken from an activation must agree with what its other readers see.
  if (roles_[node] == Role::indexing) return unvarying_.contains(tensor) ? kExact : held_in(tensor);
  const NumberFormat wanted = wanted_by(node, input);
  return takes(wanted, held_in(tensor)) || roles_[node] == Role::after_cast ? held_in(tensor) : wanted;
}

}  // namespace pdiff
