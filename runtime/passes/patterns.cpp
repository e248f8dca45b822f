#include "runtime/passes/patterns.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "runtime/graph/error.h"
#include "runtime/passes/patterns/match.h"

namespace pdiff {
namespace {

using namespace passes;

constexpr std::array<std::string_view, 6> kNames{"rmsnorm", "layernorm", "activation", "softmax", "rope", "attention"};

/// In ONNX's domain or a vendor's.
std::optional<PatternKind> kind_of_operator(const Node& node) {
  using enum PatternKind;
  static const std::unordered_map<std::string_view, PatternKind> kinds = {{"RMSNormalization", rmsnorm},
                                                                          {"SimplifiedLayerNormalization", rmsnorm},
                                                                          {"SkipSimplifiedLayerNormalization", rmsnorm},
                                                                          {"LayerNormalization", layernorm},
                                                                          {"SkipLayerNormalization", layernorm},
                                                                          {"Gelu", activation},
                                                                          {"FastGelu", activation},
                                                                          {"BiasGelu", activation},
                                                                          {"QuickGelu", activation},
                                                                          {"Swish", activation},
                                                                          {"HardSwish", activation},
                                                                          {"Mish", activation},
                                                                          {"Softmax", softmax},
                                                                          {"LogSoftmax", softmax},
                                                                          {"RotaryEmbedding", rope},
                                                                          {"Attention", attention},
                                                                          {"MultiHeadAttention", attention},
                                                                          {"GroupQueryAttention", attention}};
  const auto found = kinds.find(node.op);
  return found != kinds.end() ? std::optional(found->second) : std::nullopt;
}

void add_once(std::vector<std::string>& names, const Wire& wire) {
  if (!std::ranges::contains(names, wire.name)) names.push_back(wire.name);
}

void add_numbers(std::vector<std::string>& names, const Wire* wire) {
  constexpr size_t kMaxNumbers = 64;
  if (wire == nullptr || !wire->constant || !is_float(wire->dtype) || element_count(wire->constant->type().shape) != 1)
    return;
  if (names.size() == kMaxNumbers || std::ranges::contains(names, wire->name)) return;
  names.push_back(wire->name);
  if (wire->producer == nullptr) return;
  for (const Wire* input : wire->producer->inputs) add_numbers(names, input);
}

PatternMatch describe(PatternKind kind, const Match& match, std::vector<Vertex*> members) {
  std::ranges::sort(members, {}, &Vertex::index);
  const auto is_member = [&](const Vertex* vertex) { return std::ranges::contains(members, vertex); };
  PatternMatch found{.kind = kind, .outputs = {match.result->name}};
  if (match.operands.front() != nullptr) add_once(found.inputs, *match.operands.front());
  for (const Vertex* member : members) {
    found.nodes.push_back(member->index);
    for (const Wire* input : member->inputs) {
      if (input != nullptr && !is_member(input->producer)) add_once(found.inputs, *input);
      add_numbers(found.numbers, input);
    }
    for (const Wire* output : member->outputs) {
      const auto leaves = [&](const Use& use) {
        return !is_member(use.vertex) && !use.vertex->is_any({"Shape", "Size"});
      };
      if (output->pins > 0 || std::ranges::any_of(output->uses, leaves)) add_once(found.outputs, *output);
    }
  }
  return found;
}

void match_at(const Lens& lens, Vertex& vertex, std::vector<PatternMatch>& found) {
  const auto keep = [&](PatternKind kind, const auto& match) {
    if (match) found.push_back(describe(kind, *match, match->members()));
  };
  if (vertex.is_any({"ReduceMean", "LayerNormalization", "RMSNormalization"})) {
    const auto norm = match_norm(lens, vertex);
    return keep(norm && norm->centered ? PatternKind::layernorm : PatternKind::rmsnorm, norm);
  }
  if (const auto kind = kind_of_operator(vertex.node)) {
    found.push_back(describe(*kind, {.result = vertex.out(), .operands = {vertex.in(0)}}, {&vertex}));
  }
  if (vertex.is_any({"Erf", "Tanh", "Sigmoid", "HardSigmoid"}))
    keep(PatternKind::activation, match_activation(lens, vertex));
  if (vertex.is("Exp")) keep(PatternKind::softmax, match_softmax(lens, vertex));
  if (vertex.is_any({"Add", "Concat"})) keep(PatternKind::rope, match_rope(lens, vertex));
  if (vertex.is("Softmax")) keep(PatternKind::attention, match_attention(lens, vertex));
}

}  // namespace

std::string_view name_of(PatternKind kind) { return kNames[static_cast<size_t>(kind)]; }

std::optional<PatternKind> pattern_named(std::string_view name) {
  const auto found = std::ranges::find(kNames, name);
  return found != kNames.end() ? std::optional(static_cast<PatternKind>(found - kNames.begin())) : std::nullopt;
}

std::vector<PatternMatch> find_patterns(const Graph& graph, bool through_rounding) {
  Network network(graph);
  const Lens lens(through_rounding);
  std::vector<PatternMatch> found;
  for (Vertex& vertex : network.vertices()) {
    try {
      match_at(lens, vertex, found);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // A malformed node is no pattern; running the graph says what is wrong with it.
    }
  }
  return found;
}

std::vector<PatternMatch> find_patterns(const Graph& graph, PatternKind kind, bool through_rounding) {
  std::vector<PatternMatch> found = find_patterns(graph, through_rounding);
  std::erase_if(found, [&](const PatternMatch& match) { return match.kind != kind; });
  return found;
}

}  // namespace pdiff
