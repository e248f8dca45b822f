// Tensors that must hold the same values get the same signature, as in value numbering. A candidate tensor that is
// paired on weaker evidence takes its partner's signature, so that what follows it matches by structure again.

#include "runtime/drift/pairing.h"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_set>

#include "runtime/drift/signature.h"
#include "runtime/ops/core/registry.h"
#include "runtime/ops/core/types.h"
#include "runtime/precision/stored_tensors.h"

namespace pdiff {
namespace {

struct Side {
  struct Entry {
    Signature signature = 0;
    const Node* producer = nullptr;
    bool varies = false;  // with the inputs' values, not only with their shapes
    std::vector<const Node*> readers;
  };

  explicit Side(const Graph& graph) : graph(graph), types(infer_element_types(graph)) {
    tensors.reserve(types.size());
    for (const ValueInfo& input : graph.inputs) tensors[input.name].varies = true;
    const std::unordered_set<std::string_view> unvarying = find_unvarying(graph);
    for (const Node& node : graph.nodes) {
      for (const std::string& input : node.inputs) {
        if (node.is("Shape") || node.is("Size")) break;
        tensors[input].readers.push_back(&node);
      }
      for (const std::string& output : node.outputs) {
        if (!output.empty()) tensors[output] = {0, &node, !unvarying.contains(output)};
      }
    }
  }

  Signature operator[](std::string_view name) const {
    const auto found = tensors.find(name);
    return found == tensors.end() ? 0 : found->second.signature;
  }

  bool holds_floats(const std::string& name) const { return types.contains(name) && is_float(types.at(name)); }

  /// Quantized codes count, as they are the middle of a Q/DQ pair.
  bool passes_on(const Node& node) const {
    return passes_values_on(node) &&
           (!node.op.starts_with("Cast") || types.at(node.inputs[0]) == types.at(node.outputs[0]) ||
            (holds_floats(node.inputs[0]) && holds_floats(node.outputs[0])));
  }

  void sign(const Node& node) {
    if (passes_on(node)) {
      tensors[node.outputs[0]].signature = (*this)[node.inputs[0]];
      return;
    }
    Signature signature = signature_of(node);
    for (const std::string& input : names_read_by(node)) signature = combine(signature, (*this)[input]);
    if (draws_random_values(node)) signature = combine(signature, ++random_nodes);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i].empty()) tensors[node.outputs[i]].signature = i == 0 ? signature : combine(signature, i);
    }
  }

  void sign_all() {
    for (const Node& node : graph.nodes) sign(node);
    random_nodes = 0;
  }

  /// The node outputs of each signature, in graph order.
  std::unordered_map<Signature, std::vector<const std::string*>> by_signature() const {
    std::unordered_map<Signature, std::vector<const std::string*>> members;
    for (const Node& node : graph.nodes) {
      for (const std::string& output : node.outputs) {
        if (!output.empty()) members[(*this)[output]].push_back(&output);
      }
    }
    return members;
  }

  const Node& producer(const std::string& name) const { return *tensors.at(name).producer; }

  const Graph& graph;
  ElementTypes types;
  std::unordered_map<std::string_view, Entry> tensors;
  uint64_t random_nodes = 0;
};

/// Whether equal results and otherwise equal operands leave the last operand no freedom, but for rare values.
bool determines_operands(const Node& node) {
  static const std::unordered_set<std::string_view> kOps{
      "Add", "Sub", "Mul", "Div", "Neg", "Concat", "Reshape", "Squeeze", "Unsqueeze", "Expand", "Transpose"};
  return kOps.contains(node.op);
}

/// Whether two weights are the same part of a shared sidecar, which tells without reading them.
bool same_bytes(const Weight& a, const Weight& b) {
  return a.type() == b.type() && a.tensor().bytes() == b.tensor().bytes();
}

class Matcher {
 public:
  Matcher(const Graph& reference, const Graph& candidate) : reference_(reference), candidate_(candidate) {
    sign_inputs();
    sign_weights();
    reference_.sign_all();
    members_ = reference_.by_signature();
    candidate_.sign_all();
    for (const auto& entry : candidate_.tensors) proven_.insert(entry.second.signature);
    claimed_ = proven_;
    trusts_names_ = names_agree_with_structure();
    for (const Node& node : reference.nodes) {
      if (!reference_.passes_on(node)) alike_[anchor_of(node, reference_)].push_back(&node);
    }
    for (const Node& node : candidate.nodes) match(node);
    const std::vector<int> outputs = pair_by_name_or_place(reference.outputs, candidate.outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] >= 0) guess(reference.outputs[i].name, candidate.outputs[outputs[i]].name);
    }
  }

  Partners partners() const {
    Partners partners;
    const auto candidates = candidate_.by_signature();
    for (const auto& [signature, members] : members_) {
      if (const auto found = candidates.find(signature); found != candidates.end()) {
        pair_members(members, found->second, partners);
      } else if (const auto guessed = guesses_.find(signature); guessed != guesses_.end()) {
        for (const std::string* member : members) partners[*member] = *guessed->second;
      }
    }
    std::unordered_set<std::string> taken;
    for (const auto& entry : partners) taken.insert(entry.second);
    for (auto& entry : partners) entry.second = after_roundings(entry.second, taken);
    return partners;
  }

 private:
  void sign_weights() {
    std::unordered_set<Signature> contents;
    for (const auto& [name, weight] : reference_.graph.initializers) {
      const auto twin = candidate_.graph.initializers.find(name);
      const bool shared = twin != candidate_.graph.initializers.end() && same_bytes(weight, twin->second);
      contents.insert(reference_.tensors[name].signature = shared ? signature_of(name) : signature_of(weight));
    }
    for (const auto& [name, weight] : candidate_.graph.initializers) {
      const auto twin = reference_.graph.initializers.find(name);
      const bool named = twin != reference_.graph.initializers.end();
      Signature signature = named && same_bytes(weight, twin->second) ? reference_[name] : signature_of(weight);
      if (named && !contents.contains(signature) && equal_but_for_rounding(twin->second, weight)) {
        signature = reference_[name];
      }
      candidate_.tensors[name].signature = signature;
    }
  }

  /// Exporters number their tensors, so two exports may use the same names for different things.
  bool names_agree_with_structure() const {
    int64_t balance = 0;
    for (const auto& [name, entry] : candidate_.tensors) {
      if (entry.producer == nullptr || !entry.varies || !members_.contains(entry.signature)) continue;
      if (reference_.tensors.contains(name)) balance += reference_[name] == entry.signature ? 1 : -1;
    }
    return balance >= 0;
  }

  void sign_inputs() {
    const std::vector<int> inputs = pair_by_name_or_place(reference_.graph.inputs, candidate_.graph.inputs);
    for (Side* side : {&reference_, &candidate_}) {
      for (const ValueInfo& input : side->graph.inputs) side->tensors[input.name].signature = signature_of(input.name);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] < 0) continue;
      candidate_.tensors[candidate_.graph.inputs[inputs[i]].name].signature =
          reference_[reference_.graph.inputs[i].name];
    }
  }

  /// Stands for a node's operator and those of its inputs that vary.
  static Signature anchor_of(const Node& node, const Side& side) {
    Signature anchor = signature_of(node.op);
    for (const std::string& input : node.inputs) {
      if (side.tensors.contains(input) && side.tensors.at(input).varies) anchor = combine(anchor, side[input]);
    }
    return anchor;
  }

  /// The one unpaired reference node that differs only in fixed inputs which have no partners themselves.
  const Node* only_lookalike(const Node& node) const {
    const auto found = alike_.find(anchor_of(node, candidate_));
    if (found == alike_.end() || !candidate_.tensors.at(node.outputs[0]).varies) return nullptr;
    const Node* only = nullptr;
    for (const Node* other : found->second) {
      if (claimed_.contains(reference_[other->outputs[0]]) || other->inputs.size() != node.inputs.size() ||
          other->outputs.size() != node.outputs.size() || signature_of(*other) != signature_of(node)) {
        continue;
      }
      const bool fits =
          std::equal(node.inputs.begin(), node.inputs.end(), other->inputs.begin(),
                     [&](const std::string& own, const std::string& theirs) {
                       return candidate_[own] == reference_[theirs] ||
                              (!claimed_.contains(reference_[theirs]) && !members_.contains(candidate_[own]));
                     });
      if (!fits) continue;
      if (only != nullptr && reference_[only->outputs[0]] != reference_[other->outputs[0]]) return nullptr;
      only = other;
    }
    return only;
  }

  void match(const Node& node) {
    candidate_.sign(node);
    if (node.outputs.empty() || node.outputs[0].empty()) return;
    std::optional<const Node*> lookalike;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (name.empty() || members_.contains(candidate_[name])) continue;
      if (trusts_names_ && reference_.tensors.contains(name) && reference_.tensors.at(name).producer != nullptr &&
          !proven_.contains(reference_[name])) {
        adopt(name, name);
        continue;
      }
      if (!lookalike) lookalike = only_lookalike(node);
      if (*lookalike != nullptr && !(*lookalike)->outputs[i].empty()) adopt((*lookalike)->outputs[i], name);
    }
    for (const std::string& name : node.outputs) claimed_.insert(candidate_[name]);
  }

  void adopt(const std::string& theirs, const std::string& own) {
    guess(theirs, own);
    candidate_.tensors[own].signature = reference_[theirs];
  }

  /// Pairs two tensors unless there is better evidence, and then the one operand in which their nodes differ.
  void guess(const std::string& first_theirs, const std::string& first_own) {
    const std::string* theirs = &first_theirs;
    const std::string* own = &first_own;
    while (reference_[*theirs] != candidate_[*own]) {
      const Node* their_node = reference_.tensors.at(*theirs).producer;
      const Node* own_node = candidate_.tensors.at(*own).producer;
      if (their_node == nullptr || own_node == nullptr || !guesses_.emplace(reference_[*theirs], own).second) return;
      while (their_node != nullptr && reference_.passes_on(*their_node))
        their_node = reference_.tensors.at(their_node->inputs[0]).producer;
      while (own_node != nullptr && candidate_.passes_on(*own_node))
        own_node = candidate_.tensors.at(own_node->inputs[0]).producer;
      if (their_node == nullptr || own_node == nullptr || !determines_operands(*own_node) ||
          signature_of(*their_node) != signature_of(*own_node) ||
          their_node->inputs.size() != own_node->inputs.size()) {
        return;
      }
      int differences = 0;
      for (size_t i = 0; i < own_node->inputs.size(); ++i) {
        if (reference_[their_node->inputs[i]] == candidate_[own_node->inputs[i]] ||
            !candidate_.holds_floats(own_node->inputs[i])) {
          continue;
        }
        ++differences;
        theirs = &their_node->inputs[i];
        own = &own_node->inputs[i];
      }
      if (differences != 1) return;
    }
  }

  /// Among tensors of equal values: the one of the same name, else the one made by the same operator as often before.
  void pair_members(const std::vector<const std::string*>& members, const std::vector<const std::string*>& candidates,
                    Partners& partners) const {
    std::map<std::string_view, std::vector<const std::string*>> by_op;
    for (const std::string* candidate : candidates) {
      if (candidate_.holds_floats(*candidate)) by_op[candidate_.producer(*candidate).op].push_back(candidate);
    }
    const auto first =
        std::ranges::find_if(candidates, [&](const std::string* name) { return candidate_.holds_floats(*name); });
    if (first == candidates.end()) return;
    std::map<std::string_view, size_t> seen;
    for (const std::string* member : members) {
      if (!reference_.holds_floats(*member)) continue;
      const std::string& op = reference_.producer(*member).op;
      const std::vector<const std::string*>& same_op = by_op[op];
      const size_t ordinal = seen[op]++;
      if (candidate_[*member] == reference_[*member] && candidate_.holds_floats(*member)) {
        partners[*member] = *member;
      } else {
        partners[*member] = same_op.empty() ? **first : *same_op[std::min(ordinal, same_op.size() - 1)];
      }
    }
  }

  std::string after_roundings(const std::string& partner, const std::unordered_set<std::string>& taken) const {
    const std::string* last_float = &partner;
    for (const std::string* name = &partner;;) {
      const std::vector<const Node*>& readers = candidate_.tensors.at(*name).readers;
      if (readers.size() != 1 || readers[0]->inputs[0] != *name || !candidate_.passes_on(*readers[0])) break;
      name = readers[0]->outputs.data();
      if (taken.contains(*name)) break;
      if (candidate_.holds_floats(*name) && !readers[0]->op.ends_with("QuantizeLinear")) last_float = name;
    }
    return *last_float;
  }

  Side reference_;
  Side candidate_;
  std::unordered_map<Signature, std::vector<const std::string*>> members_;  // of the reference
  std::unordered_map<Signature, std::vector<const Node*>> alike_;           // reference nodes by anchor
  std::unordered_set<Signature> proven_;                                    // the candidate's, by structure alone
  std::unordered_set<Signature> claimed_;                                   // and on any evidence so far
  std::unordered_map<Signature, const std::string*> guesses_;
  bool trusts_names_ = true;
};

}  // namespace

Partners pair_tensors(const Graph& reference, const Graph& candidate) {
  if (&reference != &candidate) return Matcher(reference, candidate).partners();
  Partners partners;
  for (const Node& node : reference.nodes) {
    for (const std::string& output : node.outputs) partners.emplace(output, output);
  }
  return partners;
}

std::vector<int> pair_by_name_or_place(const std::vector<ValueInfo>& reference,
                                       const std::vector<ValueInfo>& candidate) {
  const auto index_in = [](const std::vector<ValueInfo>& values, const std::string& name) {
    const auto found = std::ranges::find_if(values, [&](const ValueInfo& v) { return v.name == name; });
    return found == values.end() ? -1 : static_cast<int>(found - values.begin());
  };
  std::vector<int> partners;
  for (size_t i = 0; i < reference.size(); ++i) {
    const int named = index_in(candidate, reference[i].name);
    const bool by_place =
        named < 0 && reference.size() == candidate.size() && index_in(reference, candidate[i].name) < 0;
    partners.push_back(by_place ? static_cast<int>(i) : named);
  }
  return partners;
}

}  // namespace pdiff
