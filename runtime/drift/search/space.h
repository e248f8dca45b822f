#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "runtime/drift/search/groups.h"
#include "runtime/drift/search/search.h"
#include "runtime/drift/search/work.h"

namespace pdiff::searching {

/// 0 leaves a node as the policy has it, and 1 is the first format of the ladder.
using Rung = uint8_t;
/// A rung for each node.
using Plan = std::vector<Rung>;

/// The ways in which one model under one policy can be widened, and what each costs.
class Space {
 public:
  /// The ladder's formats are wider than the policy's, and each than the one before.
  Space(const Model& model, Policy policy, std::vector<NumberFormat> ladder, const std::vector<Tensor>& inputs);

  const Model& model() const { return model_; }
  const Work& work() const { return work_; }
  const Grouping& grouping() const { return grouping_; }
  const std::vector<NumberFormat>& ladder() const { return ladder_; }
  Rung top() const { return static_cast<Rung>(ladder_.size()); }

  Plan untouched() const { return Plan(model_.graph.nodes.size()); }
  /// The nodes that the top rung would widen.
  const Group& candidates() const { return candidates_; }
  /// Those of them that have these labels.
  Group named(const std::vector<std::string>& labels) const;
  std::vector<std::string> labels_of(const Group& group) const;

  /// From now on, a node of the island is as wide as any that reads it there. A tensor that only wide nodes read is
  /// not rounded, so a trial would otherwise spare the very node that overflows on a device.
  void bind(const Group& island);
  /// From now on, no node of the island moves down a rung. An overflow that a gate forgives is a fault all the same.
  void pin(const Group& island) { pinned_.insert(island.begin(), island.end()); }
  bool keeps_pins(const Plan& plan) const;
  /// The plan with a group moved to a rung, and with whatever else the names of its widened nodes would select.
  Plan with(Plan plan, const Group& group, Rung rung) const;
  Policy policy_of(const Plan& plan) const;
  Cost cost_of(const Plan& plan) const;
  /// At the top rung.
  Cost cost_of(const Group& group) const;

 private:
  Selector selector_of(const Plan& plan, Rung rung) const;
  void add_cost(Cost& cost, size_t node, Rung rung) const;

  const Model& model_;
  Policy policy_;
  std::vector<NumberFormat> ladder_;
  Work work_;
  Grouping grouping_;
  Group candidates_;
  std::vector<NumberFormat> formats_;                          // that each node reads its activations in
  std::set<std::pair<size_t, size_t>, std::greater<>> bonds_;  // a reader and its producer, the last reader first
  std::set<size_t> pinned_;
  int narrow_bits_;
};

Group nodes_at(const Plan& plan, Rung rung);

}  // namespace pdiff::searching
