#include "runtime/passes/core/rule.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/graph/error.h"
#include "runtime/ops/core/lowering.h"

namespace pdiff::passes {
namespace {

constexpr int kMaxSweeps = 16;  // exports settle in four or five

class Sweep {
 public:
  explicit Sweep(const RuleGroup& group) : rules_(group.rules), counts_(rules_.size()) {}

  bool run(Network& network) {
    for (Vertex& vertex : network.vertices()) {
      if (vertex.removed) continue;
      try {
        visit(network, vertex);
      } catch (const Error& error) {
        fail_at(vertex.node, error);
      }
    }
    return std::ranges::any_of(counts_, [](int64_t count) { return count > 0; });
  }

  void report_changes(const std::string& pass, PassReport& report) const {
    for (size_t i = 0; i < rules_.size(); ++i) {
      if (counts_[i] > 0) report.count(pass, rules_[i].name, counts_[i]);
    }
  }

  void report_refusals(PassReport& report) const {
    for (const PassReport::Refusal& refusal : refusals_) report.refuse(refusal.rule, refusal.reason, refusal.node);
  }

 private:
  void visit(Network& network, Vertex& vertex) {
    network.reconsider(vertex);  // an If before it may be gone
    for (const size_t index : rules_for(vertex.node)) {
      network.insert_before(vertex);
      Outcome outcome = rules_[index].apply(network, vertex);
      if (!outcome.refusal.empty())
        refusals_.push_back({rules_[index].name, std::move(outcome.refusal), vertex.node.label()});
      if (!outcome.changed) continue;
      ++counts_[index];
      if (vertex.removed) return;
    }
  }

  const std::vector<size_t>& rules_for(const Node& node) {
    const auto [entry, added] = by_operator_.try_emplace(node.domain.empty() ? node.op : "");
    for (size_t i = 0; added && i < rules_.size(); ++i) {
      if (rules_[i].anchors.empty() || std::ranges::contains(rules_[i].anchors, entry->first))
        entry->second.push_back(i);
    }
    return entry->second;
  }

  std::vector<Rule> rules_;
  std::vector<int64_t> counts_;
  std::vector<PassReport::Refusal> refusals_;
  std::unordered_map<std::string, std::vector<size_t>> by_operator_;
};

}  // namespace

bool run_to_fixed_point(Network& network, const RuleGroup& group, PassReport& report) {
  bool changed = false;
  for (int round = 1;; ++round) {
    Sweep sweep(group);
    const bool settled = !sweep.run(network);
    sweep.report_changes(group.name, report);
    changed |= !settled;
    if (!settled && round < kMaxSweeps) continue;
    sweep.report_refusals(report);
    if (!settled) report.note(fmt::format("{} stopped after {} sweeps; run it again for more.", group.name, round));
    break;
  }
  network.edit_subgraphs([&](Network& inner) { changed |= run_to_fixed_point(inner, group, report); });
  return changed;
}

}  // namespace pdiff::passes
