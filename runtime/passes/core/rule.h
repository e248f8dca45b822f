#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/passes/core/network.h"
#include "runtime/passes/report.h"

namespace pdiff::passes {

/// True if the rule changed the graph, false if its pattern is not there, or why its check refused a near match.
struct Outcome {
  Outcome(bool patched) : changed(patched) {}
  Outcome(const char* why) : refusal(why) {}
  Outcome(std::string why) : refusal(std::move(why)) {}

  bool changed = false;
  std::string refusal;
};

struct Rule {
  std::string name;
  /// The standard operators that its pattern starts at; empty for every node.
  std::vector<std::string_view> anchors;
  /// Matches, checks and patches. New nodes go before the anchor. Each sweep works on a fresh copy, so a rule may
  /// remember the nodes that it has passed.
  std::function<Outcome(Network&, Vertex&)> apply;
};

struct RuleGroup {
  std::string name;
  std::vector<Rule> rules;
};

/// Sweeps the graph, and then its subgraphs, in running order until no rule changes anything or a cap is reached.
/// Returns whether anything changed.
bool run_to_fixed_point(Network& network, const RuleGroup& group, PassReport& report);

}  // namespace pdiff::passes
