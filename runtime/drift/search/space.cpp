#include "runtime/drift/search/space.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "runtime/precision/rounding_plan.h"

namespace pdiff::searching {

Group nodes_at(const Plan& plan, Rung rung) {
  Group group;
  for (size_t node = 0; node < plan.size(); ++node) {
    if (plan[node] == rung) group.push_back(node);
  }
  return group;
}

Space::Space(const Model& model, Policy policy, std::vector<NumberFormat> ladder, const std::vector<Tensor>& inputs)
    : model_(model),
      policy_(std::move(policy)),
      ladder_(std::move(ladder)),
      work_(count_work(model.graph, inputs)),
      grouping_(model.graph),
      narrow_bits_(policy_.narrowest_bits()) {
  const ElementTypes types = infer_element_types(model.graph);
  const RoundingPlan rounding(model.graph, types, policy_);
  const auto is_rounded = [&](const std::string& name) { return has_roundable_type(types, name); };
  for (size_t index = 0; index < model.graph.nodes.size(); ++index) {
    const Node& node = model.graph.nodes[index];
    const Formats& formats = rounding.formats(index);
    formats_.push_back(formats.activation_format());
    const bool frees_weights =
        ladder_.back().is_exact() && rounding.stored().weight_input(node) && !formats.weight_format().is_exact();
    // A stored tensor follows its readers.
    const bool computes =
        !node.outputs.empty() && !rounding.stored().contains(node.outputs[0]) &&
        (std::ranges::any_of(node.outputs, is_rounded) || std::ranges::any_of(data_read_by(node), is_rounded));
    const bool frees_activations =
        rounding.role(index) == RoundingPlan::Role::narrow && is_narrower(formats_.back(), ladder_.back());
    if (computes && (frees_weights || frees_activations)) candidates_.push_back(index);
  }
}

Group Space::named(const std::vector<std::string>& labels) const {
  const std::unordered_set<std::string_view> wanted(labels.begin(), labels.end());
  Group group = candidates_;
  std::erase_if(group, [&](size_t node) { return !wanted.contains(model_.graph.nodes[node].label()); });
  return group;
}

std::vector<std::string> Space::labels_of(const Group& group) const {
  std::vector<std::string> labels;
  std::unordered_set<std::string_view> seen;
  for (const size_t node : group) {
    const std::string& label = model_.graph.nodes[node].label();
    if (seen.insert(label).second) labels.push_back(label);
  }
  return labels;
}

/// Float32 nodes are selected as `--keep-fp32` would, so that their list stands for the policy.
Selector Space::selector_of(const Plan& plan, Rung rung) const {
  Selector selector;
  (ladder_[rung - 1].is_exact() ? selector.globs : selector.names) = labels_of(nodes_at(plan, rung));
  return selector;
}

void Space::bind(const Group& island) {
  std::unordered_map<std::string_view, size_t> producers;
  for (const size_t index : island) {
    const Node& node = model_.graph.nodes[index];
    for (const std::string& name : data_read_by(node)) {
      if (const auto producer = producers.find(name); producer != producers.end())
        bonds_.emplace(index, producer->second);
    }
    for (const std::string& name : node.outputs) producers.emplace(name, index);
  }
}

bool Space::keeps_pins(const Plan& plan) const {
  return std::ranges::all_of(pinned_, [&](size_t node) { return plan[node] == top(); });
}

Plan Space::with(Plan plan, const Group& group, Rung rung) const {
  for (const size_t node : group) {
    if (rung < plan[node] && pinned_.contains(node)) continue;
    plan[node] = rung == 0 || rung == top() || is_narrower(formats_[node], ladder_[rung - 1]) ? rung : 0;
  }
  for (const auto& [reader, producer] : bonds_) plan[producer] = std::max(plan[producer], plan[reader]);
  for (Rung used = top(); used > 0; --used) {
    for (bool grew = true; std::exchange(grew, false);) {
      for (const size_t node : select_nodes(model_.graph, selector_of(plan, used))) {
        grew |= plan[node] < used;
        plan[node] = std::max(plan[node], used);
      }
    }
  }
  return plan;
}

Policy Space::policy_of(const Plan& plan) const {
  Policy policy = policy_;
  for (Rung rung = 1; rung <= top(); ++rung) {
    const Selector selector = selector_of(plan, rung);
    policy.keep_fp32.insert(policy.keep_fp32.end(), selector.globs.begin(), selector.globs.end());
    if (!selector.names.empty()) policy.rules.push_back({selector, {.activations = ladder_[rung - 1]}});
  }
  return policy;
}

void Space::add_cost(Cost& cost, size_t node, Rung rung) const {
  // So that, all else equal, fewer nodes and lower rungs are cheaper.
  constexpr double kShareOfNodes = 1e-4;
  constexpr int kFullBits = 32;
  const Work::OfNode& own = work_.nodes[node];
  const int bits = ladder_[rung - 1].bits();
  const double flop_share = own.flops / std::max(work_.total.flops, 1.0);
  const double traffic_share = own.values / std::max(work_.total.values, 1.0);
  const double weight = double(std::max(bits - narrow_bits_, 1)) / (kFullBits - narrow_bits_);
  ++cost.nodes;
  cost.flops += own.flops;
  cost.bytes += own.values * bits / 8;
  cost.flop_share += flop_share;
  cost.traffic_share += traffic_share;
  cost.share +=
      weight * ((1 - kShareOfNodes) * (flop_share + traffic_share) / 2 + kShareOfNodes / double(work_.nodes.size()));
}

Cost Space::cost_of(const Plan& plan) const {
  Cost cost;
  for (size_t node = 0; node < plan.size(); ++node) {
    if (plan[node] > 0) add_cost(cost, node, plan[node]);
  }
  return cost;
}

Cost Space::cost_of(const Group& group) const {
  Cost cost;
  for (const size_t node : group) add_cost(cost, node, top());
  return cost;
}

}  // namespace pdiff::searching
