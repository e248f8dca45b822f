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

  bool passes(const Plan& plan) { return trials_.score(plan).excess_db <= -margin_db_; }

  /// The cheapest that passed, or else the nearest.
  Plan best() const {
    const auto rank = [&](const auto& trial) {
      return std::tuple(std::max(trial.second.excess_db, -margin_db_), !space_.keeps_pins(trial.first),
                        space_.cost_of(trial.first).share);
    };
    return std::ranges::min_element(trials_.scores(), {}, rank)->first;
  }

  /// Measures each group as the only narrow one, so that no fault hides another, and halves the group in which the
  /// most cost is at stake. The result is sorted by error for cost.
  std::vector<Suspect> rank(const Plan& start, const Plan& widest, Group open, Rung low, int64_t until) {
    constexpr double kLeastStake = 0.02;  // of the cost so far
    if (open.empty()) return {};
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
        const Score alone = trials_.score(space_.with(widest, half, low));
        leaves.push_back(leaf_of(Suspect::between(std::move(half), alone, floor)));
      }
    }
    std::vector<Suspect> suspects;
    suspects.reserve(leaves.size());
    for (Leaf& leaf : leaves) suspects.push_back(std::move(leaf.suspect));
    return suspects;
  }

  /// Tries runs from the head of the ranking, to find the shortest that passes. Errors add up only roughly.
  void try_heads(const Plan& start, const std::vector<Suspect>& ranking, Rung high) {
    size_t fails = 0;
    for (size_t enough = ranking.size(); enough - fails > 1;) {
      const size_t middle = (fails + enough) / 2;
      Group head;
      for (size_t i = 0; i < middle; ++i) head.insert(head.end(), ranking[i].group.begin(), ranking[i].group.end());
      (passes(space_.with(start, head, high)) ? enough : fails) = middle;
    }
  }

  /// Moves the nodes of a rung down in groups, the costliest first, and halves a group that cannot go.
  Plan lower(Plan plan, Rung from, Rung to, int64_t until) {
    std::multimap<double, Group, std::greater<>> queue;
    const auto push = [&](Group group) {
      const double cost = space_.cost_of(group).share;
      if (!group.empty()) queue.emplace(cost, std::move(group));
    };
    for (push(nodes_at(plan, from)); !queue.empty() && spent() < until;) {
      const Group group = std::move(queue.extract(queue.begin()).mapped());
      Plan lowered = space_.with(plan, group, to);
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

  int64_t spent() const { return std::ssize(trials_.scores()); }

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
  const Rung top = space.top();
  const auto spent = [&] { return std::ssize(trials.scores()); };
  const int64_t end = spent() + budget;
  Narrowing whole(trials, margin_db);
  if (whole.passes(start)) {
    // The islands of findings are small already, so they earn few trials.
    Plan plan = start;
    for (Rung rung = 0; rung < top; ++rung) plan = whole.lower(std::move(plan), top, rung, spent() + (budget + 7) / 8);
    return {whole.best()};
  }
  if (!whole.passes(space.with(start, space.candidates(), top))) return {whole.best()};

  // Down the ladder: what needs the top rung is found with all else on the next one, and so on.
  Narrowed result{start};
  for (Rung high = top; high > 0; --high) {
    const Rung low = high - 1;
    Group open = space.candidates();
    std::erase_if(
        open, [&](size_t node) { return result.plan[node] > high || (result.plan[node] == high && start[node] > 0); });
    const Plan narrowest = space.with(result.plan, open, low);
    const int64_t until = spent() + (end - spent()) / high;
    if (whole.passes(narrowest)) {
      result.plan = whole.lower(narrowest, high, low, std::min(until, spent() + (budget + 7) / 8));
      continue;
    }
    // Some of the error that the gate allows is left for the rungs below.
    constexpr double kLeftForLower = 0.3;
    const Plan widest = space.with(result.plan, open, high);
    const double allowed = std::pow(10, -margin_db / 10);
    const double left = kLeftForLower * (allowed - trials.score(widest).load());
    Narrowing stage(trials, low > 0 && left > 0 ? -10 * std::log10(allowed - left) : margin_db);
    std::vector<Suspect> ranking =
        stage.rank(narrowest, widest, std::move(open), low, spent() + (until - spent()) * 5 / 8);
    stage.try_heads(narrowest, ranking, high);
    result.plan = stage.lower(stage.best(), high, low, until);
    for (Suspect& suspect : ranking) {
      if (low > 0) suspect.name = space.grouping().describe(suspect.group) + " in " + space.ladder()[low - 1].name();
      if (low == 0 || result.plan[suspect.group.front()] == high) result.suspects.push_back(std::move(suspect));
    }
  }
  result.plan = whole.best();
  return result;
}

}  // namespace pdiff::searching
