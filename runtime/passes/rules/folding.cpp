#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "runtime/ops/core/registry.h"
#include "runtime/passes/core/building.h"
#include "runtime/passes/core/inference.h"
#include "runtime/passes/core/operators.h"
#include "runtime/passes/rules/rules.h"

namespace pdiff::passes {
namespace {

constexpr int64_t kMaxGrowth = 16 << 10;       // bytes that one fold may add to the file
constexpr int64_t kMaxRearranged = 256 << 10;  // bytes of a weight that is copied only to move its elements

int64_t bytes_of(const Wire& wire) { return element_count(wire.constant->type().shape) * size_of(wire.dtype); }

bool is_small_constant(const Wire* wire) {
  return wire != nullptr && wire->constant && element_count(wire->constant->type().shape) <= kMaxElements;
}

Outcome remove_dead(Network& network, Vertex& vertex) { return network.remove_if_unused(vertex); }

Outcome fold_constants(Network& network, Vertex& vertex) {
  int64_t made = 0;
  for (const Wire* output : vertex.outputs) {
    if (!output->is_used()) continue;
    if (!output->constant || output->quantized) return false;
    made += bytes_of(*output);
  }
  const auto casts = [](const Use& use) { return is_cast(*use.vertex); };
  if (starts_lossy_round_trip(vertex) && std::ranges::any_of(vertex.out()->uses, casts)) return false;
  int64_t freed = 0;
  for (const Wire* input : vertex.inputs) {
    if (input != nullptr && input->stored && input->has_one_use()) freed += bytes_of(*input);
  }
  if (!vertex.is("Constant") && (made - freed > kMaxGrowth || (moved_inputs(vertex) > 0 && made > kMaxRearranged)))
    return false;
  bool folded = false;
  for (Wire* output : std::vector<Wire*>(vertex.outputs)) {
    if (!output->is_used()) continue;
    network.store(output);
    folded = true;
  }
  return folded;
}

Outcome inline_branch(Network& network, Vertex& choice) {
  const auto condition = choice.in(0) != nullptr ? choice.in(0)->scalar() : std::nullopt;
  if (!condition || choice.in(0)->quantized) return false;
  const Subgraph branch = choice.node.get<Subgraph>(*condition != 0 ? "then_branch" : "else_branch");
  if (branch->outputs.size() != choice.outputs.size()) return false;
  std::vector<Wire*> results = network.add_subgraph(choice, *branch);
  for (Wire*& result : results) result = network.add("Identity", {result});
  for (size_t i = 0; i < results.size(); ++i) network.replace(choice.outputs[i], results[i]);
  return true;
}

/// Shapes, axes and single numbers, so that nodes which differ only in their copies of one can be merged.
struct ShareConstants {
  Outcome operator()(Network& network, Vertex& vertex) {
    std::vector<Wire*> inputs = vertex.inputs;
    for (Wire*& input : inputs) {
      if (!is_small_constant(input) || !input->stored || (!input->elements && input->rank() > 0 && !input->generated))
        continue;
      input = by_value.try_emplace(identity_of(input->constant->tensor()), input).first->second;
    }
    if (inputs == vertex.inputs) return false;
    network.set_inputs(vertex, inputs);
    return true;
  }

  std::unordered_map<std::string, Wire*> by_value;
};

/// Each layer of an export works out the same sizes again, from tensors of its own.
struct ShareSizes {
  Outcome operator()(Network& network, Vertex& vertex) {
    Wire* wire = vertex.out();
    if (!wire->elements || wire->constant) return false;
    if (Wire* earlier = find(wire->dtype, *wire->shape, *wire->elements)) return network.replace(wire, earlier);
    known[{wire->dtype, *wire->shape, *wire->elements}] = wire;
    return vertex.is("Where") && wire->dtype == DType::i64 && wire->rank() == 1 && rebuild(network, wire);
  }

  Wire* find(DType type, const Sizes& shape, const Sizes& elements) const {
    const auto found = known.find({type, shape, elements});
    return found != known.end() && found->second->exists() ? found->second : nullptr;
  }

  /// PyTorch's expand() turns each -1 into 1 at run time.
  bool rebuild(Network& network, Wire* wire) const {
    std::vector<Wire*> parts;
    for (const Size& size : *wire->elements) {
      parts.push_back(size.is_fixed() ? network.ints({size.value()}) : find(DType::i64, {1}, {size}));
      if (parts.back() == nullptr) return false;
    }
    return network.replace(wire, add_concat(network, parts));
  }

  std::map<std::tuple<DType, Sizes, Sizes>, Wire*> known;
};

struct MergeTwins {
  template <class T>
  static void append(std::string& key, const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      key.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (std::is_same_v<T, Weight>) {
      append(key, identity_of(value.tensor()));
    } else if constexpr (!std::is_same_v<T, Subgraph>) {
      append(key, value.size());
      for (const auto& element : value) append(key, element);
    }
  }

  static std::string key_of(const Vertex& vertex) {
    std::string key = qualified_op(vertex.node) + ' ';
    std::vector<uintptr_t> inputs;
    inputs.reserve(vertex.inputs.size());
    for (const Wire* input : vertex.inputs) inputs.push_back(reinterpret_cast<uintptr_t>(input));
    if (vertex.is_any({"Add", "Mul", "And", "Or", "Equal"}) && is_elementwise(vertex)) std::ranges::sort(inputs);
    append(key, inputs);
    append(key, vertex.outputs.size());
    for (const Wire* output : vertex.outputs) append(key, output->name.empty());
    std::vector<const Attribute*> attributes;
    attributes.reserve(vertex.node.attributes.size());
    for (const Attribute& attribute : vertex.node.attributes) attributes.push_back(&attribute);
    std::ranges::sort(attributes, {}, &Attribute::name);
    for (const Attribute* attribute : attributes) {
      append(key, attribute->name);
      std::visit([&](const auto& value) { append(key, value); }, attribute->value);
    }
    return key;
  }

  Outcome operator()(Network& network, Vertex& vertex) {
    if (vertex.inputs.empty() || vertex.has_subgraphs() || draws_random_values(vertex.node)) return false;
    Vertex*& twin = first[key_of(vertex)];
    if (twin == nullptr || twin->removed) twin = &vertex;
    // An operator that we do not know may have a state. Merging two graph outputs would only add an Identity.
    if (twin == &vertex || find_op(vertex.node) == nullptr) return false;
    if (std::ranges::any_of(vertex.outputs, [](const Wire* output) { return output->pins > 0; })) return false;
    for (size_t i = 0; i < vertex.outputs.size() && !vertex.removed; ++i) {
      if (vertex.outputs[i]->is_used()) network.replace(vertex.outputs[i], twin->outputs[i]);
    }
    return true;
  }

  std::unordered_map<std::string, Vertex*> first;
};

}  // namespace

std::vector<Rule> folding_rules() {
  return {{"dead-node", {}, remove_dead},
          {"fold-constants", {}, fold_constants},
          {"constant-if", {"If"}, inline_branch},
          {"share-sizes", {}, ShareSizes{}},
          {"share-constants", {}, ShareConstants{}},
          {"common-subexpression", {}, MergeTwins{}}};
}

}  // namespace pdiff::passes
