#include "runtime/drift/search/narrowing.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

namespace pdiff::searching {
namespace {

class Narrowing {
 public:
  Narrowing(Trials& trials, double margin_db) : trials_(trials), space_(trials.space()), margin_db_(margin_db) {}

  int64_t spent() const { return std::ssize(trials_.scores()); }
  bool passes(const Plan& plan) { return trials_.score(plan).excess_db <= -margin_db_; }

  /// The cheapest that passed, or else the nearest.
  Plan best() const {
    const auto rank = [&](const auto& trial) {
      return std::pair(std::max(trial.second.excess_db, -margin_db_), space_.cost_of(trial.first).share);
    };
    return std::ranges::min_element(trials_.scores(), {}, rank)->first;
  }

  /// Measures each group as the only narrow one, so that no fault hides another, and halves the group in which the
  /// most cost is at stake. The result is sorted by error for cost.
  std::vector<Suspect> rank(const Plan& start, const Plan& widest, Group open, int64_t until) {
    constexpr double kLeastStake = 0.02;  // of the cost so far
    const Score floor = trials_.score(widest);
    const double room = std::pow(10, -margin_db_ / 10) - floor.load();
    std::vector<Leaf> leaves{leaf_of(Suspect::between(std::move(open), trials_.score(start), floor))};
    for (;;) {
      std::ranges::stable_sort(leaves, std::greater{}, &Leaf::urgency);
      const size_t kept = count_needed(leaves, room);
      double cost = 0;
      for (size_t i = 0; i < kept; ++i) cost += leaves[i].cost;
      // A wide group may hide harmless nodes, and a narrow one error that is cheap to remove.
      const auto stake = [&](const Leaf& leaf) {
        if (leaf.suspect.group.size() < 2) return 0.0;
        return leaf.urgency() >= leaves[kept - 1].urgency() ? leaf.cost
                                                            : leaf.suspect.load / leaves[kept - 1].urgency();
      };
      const auto next = std::ranges::max_element(leaves, {}, stake);
      if (spent() + 2 > until || stake(*next) < kLeastStake * cost) break;
      std::array<Group, 2> halves = space_.grouping().split(next->suspect.group);
      leaves.erase(next);
      for (Group& half : halves) {
        const Score alone = trials_.score(space_.with(widest, half, 0));
        leaves.push_back(leaf_of(Suspect::between(std::move(half), alone, floor)));
      }
    }
    std::vector<Suspect> suspects;
    suspects.reserve(leaves.size());
    for (Leaf& leaf : leaves) suspects.push_back(std::move(leaf.suspect));
    return suspects;
  }

  /// Tries runs from the head of the ranking, to find the shortest that passes. Errors add up only roughly.
  void try_heads(const Plan& start, const std::vector<Suspect>& ranking) {
    size_t fails = 0;
    for (size_t enough = ranking.size(); enough - fails > 1;) {
      const size_t middle = (fails + enough) / 2;
      Group head;
      for (size_t i = 0; i < middle; ++i) head.insert(head.end(), ranking[i].group.begin(), ranking[i].group.end());
      (passes(space_.with(start, head, space_.top())) ? enough : fails) = middle;
    }
  }

  /// Moves the nodes of the top rung down in groups, the costliest first, and halves a group that cannot go.
  Plan lower(Plan plan, Rung rung, int64_t until) {
    std::multimap<double, Group, std::greater<>> queue;
    const auto push = [&](Group group) {
      const double cost = space_.cost_of(group).share;
      if (!group.empty()) queue.emplace(cost, std::move(group));
    };
    for (push(nodes_at(plan, space_.top())); !queue.empty() && spent() < until;) {
      const Group group = std::move(queue.extract(queue.begin()).mapped());
      Plan lowered = space_.with(plan, group, rung);
      if (lowered != plan && passes(lowered)) {
        plan = std::move(lowered);
      } else if (group.size() > 1) {
        for (Group& half : space_.grouping().split(group)) push(std::move(half));
      }
    }
    return plan;
  }

 private:
  struct Leaf {
    Suspect suspect;
    double cost = 0;

    double urgency() const { return suspect.load / cost; }
  };

  Leaf leaf_of(Suspect suspect) const {
    const double cost = space_.cost_of(suspect.group).share;
    return {std::move(suspect), cost};
  }

  /// How many from the head must be wide for the error of the rest to fit. At least one.
  static size_t count_needed(const std::vector<Leaf>& leaves, double room) {
    size_t kept = leaves.size();
    for (; kept > 1 && leaves[kept - 1].suspect.load <= room; --kept) room -= leaves[kept - 1].suspect.load;
    return kept;
  }

  Trials& trials_;
  const Space& space_;
  double margin_db_;
};

}  // namespace

Suspect Suspect::between(Group group, const Score& narrow, const Score& wide) {
  const auto noise_of = [](const Score& score) { return std::pow(10, -score.sqnr_db / 10); };
  const double noise = noise_of(narrow) > noise_of(wide) ? noise_of(narrow) - noise_of(wide) : 0;
  return {.group = std::move(group), .noise = noise, .load = std::max(0.0, narrow.load() - wide.load())};
}

Narrowed narrow(Trials& trials, const Plan& start, double margin_db, int64_t budget) {
  const Space& space = trials.space();
  Narrowing narrowing(trials, margin_db);
  Narrowed result{start};
  // An island from a finding is small already, so it earns few trials.
  const int64_t few = std::max<int64_t>(budget / 8, 1);
  const int64_t first = narrowing.spent();
  int64_t end = 0;
  if (!narrowing.passes(start)) {
    Group open = space.candidates();
    std::erase_if(open, [&](size_t node) { return start[node] > 0; });
    const Plan widest = space.with(start, open, space.top());
    if (!narrowing.passes(widest)) return {narrowing.best()};
    result.suspects = narrowing.rank(start, widest, std::move(open), first + budget * 5 / 8);
    narrowing.try_heads(start, result.suspects);
    result.plan = narrowing.best();
    end = first + budget;
  }
  for (Rung rung = 0; rung < space.top(); ++rung) {
    const int64_t share = std::max(few, (end - narrowing.spent()) / (space.top() - rung));
    result.plan = narrowing.lower(std::move(result.plan), rung, narrowing.spent() + share);
  }
  return result;
}

}  // namespace pdiff::searching
