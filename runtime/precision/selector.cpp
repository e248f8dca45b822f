#include "runtime/precision/selector.h"

#include <fnmatch.h>

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "runtime/graph/error.h"
#include "runtime/graph/suggest.h"
#include "runtime/precision/stored_tensors.h"
#include "runtime/precision/structures.h"

namespace pdiff {
namespace {

/// "a.b/c" as "/a/b/c/".
std::string as_path(std::string name) {
  std::ranges::replace(name, '.', '/');
  if (!name.starts_with('/')) name.insert(0, "/");
  if (!name.ends_with('/')) name += '/';
  return name;
}

bool glob(const std::string& pattern, const std::string& text) {
  return fnmatch(pattern.c_str(), text.c_str(), FNM_NOESCAPE) == 0;
}

/// Matches one selector against graphs, and remembers which of its entries picked a node.
class Matcher {
 public:
  explicit Matcher(const Selector& selector) : selector_(selector) {
    for (const std::string& entry : selector.names) labels_.emplace(entry, &entry);
    for (const std::string& entry : selector.op_types) ops_.emplace(entry, &entry);
    for (const std::string& entry : selector.scopes) add_path(entry, false);
    for (const std::string& entry : selector.patterns) structures_.push_back(&entry);
    const std::vector<std::string> structures = structure_names();
    for (const std::string& entry : selector.globs) {
      labels_.emplace(entry, &entry);
      ops_.emplace(entry, &entry);
      add_path(entry, true);
      if (std::ranges::contains(structures, entry)) structures_.push_back(&entry);
    }
  }

  std::vector<bool> match(const Graph& graph) {
    std::vector<bool> picked = between(graph);
    for (const std::string* entry : structures_) {
      for (const std::vector<size_t>& structure : find_structures(graph, *entry)) {
        used_.insert(entry);
        for (const size_t index : structure) picked[index] = true;
      }
    }
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      hit_ = false;
      match_node(graph.nodes[index]);
      if (hit_) picked[index] = true;
    }
    return picked;
  }

  bool used(const std::string& entry) const { return used_.contains(&entry); }

 private:
  using Entries = std::unordered_multimap<std::string, const std::string*>;

  struct Wildcard {
    const std::string* entry;
    std::string path;
    bool matches_ops;
  };

  void add_path(const std::string& entry, bool matches_ops) {
    if (entry.empty()) return;
    const bool anchored = entry.starts_with('/');
    if (entry.find_first_of("*?[") == std::string::npos) {
      (anchored ? prefixes_ : runs_).emplace(as_path(entry), &entry);
      longest_ = std::max(longest_, entry.size() + 2);
    } else {
      wildcards_.push_back({&entry, (anchored ? "" : "*") + as_path(entry) + "*", matches_ops});
    }
  }

  void use(const std::string* entry) {
    used_.insert(entry);
    hit_ = true;
  }

  void look_up(const Entries& entries, const std::string& key) {
    for (auto [entry, end] = entries.equal_range(key); entry != end; ++entry) use(entry->second);
  }

  void match_path(const std::string& path) {
    for (size_t begin = 0; begin != std::string::npos; begin = path.find('/', begin + 1)) {
      for (size_t end = path.find('/', begin + 1); end != std::string::npos && end - begin < longest_;
           end = path.find('/', end + 1)) {
        const std::string run = path.substr(begin, end + 1 - begin);
        look_up(runs_, run);
        if (begin == 0) look_up(prefixes_, run);
      }
    }
    for (const Wildcard& wildcard : wildcards_) {
      if (glob(wildcard.path, path)) use(wildcard.entry);
    }
  }

  void match_node(const Node& node) {
    look_up(labels_, node.label());
    look_up(ops_, node.op);
    if (longest_ == 0 && wildcards_.empty()) return;
    match_path(as_path(node.label()));
    if (!node.scope.empty()) match_path(as_path(node.scope));
    for (const Wildcard& wildcard : wildcards_) {
      if (wildcard.matches_ops && glob(*wildcard.entry, node.op)) use(wildcard.entry);
    }
  }

  /// Whether each node lies after one of the tensors, or before one if not `forward`.
  static std::vector<bool> reached(const Graph& graph, const std::vector<std::string>& ends, bool forward) {
    std::vector<bool> result(graph.nodes.size(), ends.empty());
    std::unordered_set<std::string> tensors(ends.begin(), ends.end());
    for (size_t step = 0; step < graph.nodes.size() && !ends.empty(); ++step) {
      const size_t index = forward ? step : graph.nodes.size() - 1 - step;
      std::vector<std::string> near = names_read_by(graph.nodes[index]);
      std::vector<std::string> far = graph.nodes[index].outputs;
      if (!forward) near.swap(far);
      result[index] =
          std::ranges::any_of(near, [&](const std::string& n) { return !n.empty() && tensors.contains(n); });
      if (result[index]) tensors.insert(far.begin(), far.end());
    }
    return result;
  }

  std::vector<bool> between(const Graph& graph) {
    std::vector<bool> picked(graph.nodes.size());
    if (selector_.from.empty() && selector_.to.empty()) return picked;
    const std::vector<bool> after = reached(graph, selector_.from, true);
    const std::vector<bool> before = reached(graph, selector_.to, false);
    std::unordered_set<std::string> touched;
    for (size_t index = 0; index < picked.size(); ++index) {
      if (!after[index] || !before[index]) continue;
      picked[index] = true;
      for (std::string& name : names_read_by(graph.nodes[index])) touched.insert(std::move(name));
      touched.insert(graph.nodes[index].outputs.begin(), graph.nodes[index].outputs.end());
    }
    for (const auto* ends : {&selector_.from, &selector_.to}) {
      for (const std::string& entry : *ends) {
        if (touched.contains(entry)) used_.insert(&entry);
      }
    }
    return picked;
  }

  const Selector& selector_;
  Entries labels_;
  Entries ops_;
  Entries runs_;
  Entries prefixes_;
  size_t longest_ = 0;  // of the runs and prefixes
  std::vector<Wildcard> wildcards_;
  std::vector<const std::string*> structures_;
  std::unordered_set<const std::string*> used_;
  bool hit_ = false;
};

void match_nested(Matcher& matcher, const Graph& graph) {
  matcher.match(graph);
  std::optional<StoredTensors> stored;
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      const auto* subgraph = std::get_if<Subgraph>(&attribute.value);
      if (subgraph == nullptr) continue;
      if (!stored) stored.emplace(graph);
      match_nested(matcher, with_outer_weights(*subgraph, *stored));
    }
  }
}

}  // namespace

std::vector<size_t> select_nodes(const Graph& graph, const Selector& selector) {
  const std::vector<bool> picked = Matcher(selector).match(graph);
  std::vector<size_t> indices;
  for (size_t index = 0; index < picked.size(); ++index) {
    if (picked[index]) indices.push_back(index);
  }
  return indices;
}

void require_matches(const Selector& selector, const std::vector<const Model*>& models) {
  if (selector == Selector{}) return;
  Matcher matcher(selector);
  for (const Model* model : models) match_nested(matcher, model->graph);
  using Names = std::vector<std::string>;
  const auto check = [&](const Names& entries, std::string_view what, Names (*candidates_of)(const Node&)) {
    for (const std::string& entry : entries) {
      if (matcher.used(entry)) continue;
      Names candidates;
      for (const Model* model : models) {
        for_each_node(model->graph, [&](const Node& node) {
          for (std::string& name : candidates_of(node)) candidates.push_back(std::move(name));
        });
      }
      const bool hint = !candidates.empty() && !std::ranges::contains(candidates, entry);
      fail("'{}' matches no {}{}", entry, what, hint ? suggest(entry, candidates) : "");
    }
  };
  check(selector.globs, "node name, scope or operator type", [](const Node& n) { return Names{n.label(), n.op}; });
  check(selector.names, "node name", [](const Node& n) { return Names{n.label()}; });
  check(selector.scopes, "scope", [](const Node& n) { return Names{n.scope.empty() ? n.label() : n.scope}; });
  check(selector.op_types, "operator type", [](const Node& n) { return Names{n.op}; });
  check(selector.patterns, "structure of the graph", [](const Node&) { return Names{}; });
  check(selector.from, "tensor that leads to the subgraph's end", [](const Node& n) { return n.inputs; });
  check(selector.to, "tensor that follows from the subgraph's start", [](const Node& n) { return n.outputs; });
}

}  // namespace pdiff
