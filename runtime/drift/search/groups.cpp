#include "runtime/drift/search/groups.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace pdiff::searching {
namespace {

/// "layers.12/fc1" gives "layers.*/fc1".
std::string module_of(const Node& node) {
  std::string name = node.scope;
  for (size_t mark = name.find_first_of("./_"); mark != std::string::npos; mark = name.find_first_of("./_", mark + 1)) {
    const size_t end = std::min(name.find_first_not_of("0123456789", mark + 1), name.size());
    if (end > mark + 1) name.replace(mark + 1, end - mark - 1, "*");
  }
  return name;
}

std::set<size_t> kinds_in(const Group& group, const std::vector<size_t>& kinds) {
  std::set<size_t> present;
  for (const size_t node : group) present.insert(kinds[node]);
  return present;
}

}  // namespace

Grouping::Grouping(const Graph& graph) : graph_(graph) {
  std::map<std::string, size_t> modules;
  std::map<std::pair<std::string_view, std::string_view>, size_t> seen;  // by scope and operator
  std::map<std::tuple<size_t, std::string_view, size_t>, size_t> families;
  for (const Node& node : graph.nodes) {
    modules_.push_back(modules.try_emplace(module_of(node), modules.size()).first->second);
    const size_t place = seen[{node.scope, node.op}]++;
    families_.push_back(families.try_emplace({modules_.back(), node.op, place}, families.size()).first->second);
  }
}

std::array<Group, 2> Grouping::split(const Group& group) const {
  for (const std::vector<size_t>* kinds : {&modules_, &families_}) {
    const std::set<size_t> present = kinds_in(group, *kinds);
    if (present.size() < 2) continue;
    const size_t middle = *std::next(present.begin(), std::ssize(present) / 2);
    std::array<Group, 2> halves;
    for (const size_t node : group) halves[(*kinds)[node] >= middle].push_back(node);
    return halves;
  }
  const auto middle = group.begin() + std::ssize(group) / 2;
  return {Group(group.begin(), middle), Group(middle, group.end())};
}

std::string Grouping::describe(const Group& group) const {
  const Node& first = graph_.nodes[group.front()];
  const Node& last = graph_.nodes[group.back()];
  const std::string module = module_of(first);
  const std::set<size_t> modules = kinds_in(group, modules_);
  if (group.size() == 1) {
    const bool says_scope = first.label().contains(first.scope);
    return says_scope ? first.label() : fmt::format("{}/{}", first.scope, first.label());
  }
  if (modules.size() > 1) {
    const auto name = [&](size_t kind) {
      const std::string text = module_of(graph_.nodes[std::ranges::find(modules_, kind) - modules_.begin()]);
      return text.empty() ? "the top level" : text;
    };
    return fmt::format("{} {} {}", name(*modules.begin()), modules.size() == 2 ? "and" : "to", name(*modules.rbegin()));
  }
  if (module.empty()) return fmt::format("{} to {}", first.label(), last.label());
  const std::string& scope = first.scope == last.scope ? first.scope : module;
  if (kinds_in(group, families_).size() == 1) return fmt::format("{}/{}", scope, first.op);
  return fmt::format("{}, {} to {}", scope, first.op, last.op);
}

}  // namespace pdiff::searching
