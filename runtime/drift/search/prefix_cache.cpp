#include "runtime/drift/search/prefix_cache.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include "runtime/ops/core/registry.h"
#include "runtime/precision/stored_tensors.h"

namespace pdiff::searching {
namespace {

constexpr int64_t kMostBytes = int64_t{512} << 20;
constexpr int kCuts = 8;

/// Owns its keys, since a cut adds inputs and so moves their names.
using Signatures = std::unordered_map<std::string, Signature>;

struct Lifetime {
  const std::string* name;
  size_t made;
  size_t last_read;
  int64_t size;
};

/// Of the float32 tensors that follow from the inputs' values.
std::vector<Lifetime> find_lifetimes(const Graph& graph, const Work& work) {
  std::unordered_set<std::string_view> varying;
  for (const ValueInfo& input : graph.inputs) varying.insert(input.name);
  std::unordered_map<std::string_view, size_t> places;
  std::vector<Lifetime> lifetimes;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    bool varies = false;
    for (const std::string& name : data_read_by(graph.nodes[index])) {
      varies |= varying.contains(name);
      if (const auto place = places.find(name); place != places.end()) lifetimes[place->second].last_read = index;
    }
    if (!varies) continue;
    for (const std::string& name : graph.nodes[index].outputs) {
      varying.insert(name);
      if (!work.sizes.contains(name)) continue;
      places.emplace(name, lifetimes.size());
      lifetimes.push_back({&name, index, index, work.sizes.at(name)});
    }
  }
  return lifetimes;
}

/// In each equal share of the FLOPs but the first, the node before which the fewest values are live.
std::vector<size_t> choose_cuts(const Work& work, const std::vector<Lifetime>& lifetimes) {
  std::vector<int64_t> change(work.nodes.size() + 1);
  for (const Lifetime& lifetime : lifetimes) {
    change[lifetime.made + 1] += lifetime.size;
    change[lifetime.last_read + 1] -= lifetime.size;
  }
  std::map<int, std::pair<int64_t, size_t>> narrowest;
  int64_t live = 0;
  double flops = 0;
  for (size_t node = 0; node < work.nodes.size(); flops += work.nodes[node++].flops) {
    live += change[node];
    const int part = static_cast<int>(flops / (work.total.flops + 1) * (kCuts + 1));
    if (part == 0) continue;
    auto& best = narrowest.try_emplace(part, live, node).first->second;
    best = std::min(best, {live, node});
  }
  std::vector<size_t> cuts;
  cuts.reserve(narrowest.size());
  for (const auto& entry : narrowest) cuts.push_back(entry.second.second);
  return cuts;
}

/// A weight's name tells its format, so only scalars, whose names are numbered as they come, need their values.
Signatures sign(const Graph& graph) {
  Signatures signatures;
  for (const ValueInfo& input : graph.inputs) signatures[input.name] = combine(0, signatures.size());
  for (const auto& [name, weight] : graph.initializers) {
    const bool is_scalar = element_count(weight.type().shape) == 1;
    signatures[name] = combine(is_scalar ? signature_of(weight) : signature_of(name), Signature(weight.type().dtype));
  }
  for (const Node& node : graph.nodes) {
    Signature signature = combine(signature_of(node), signature_of(node.label()));
    for (const std::string& name : names_read_by(node)) signature = combine(signature, signatures.at(name));
    for (const std::string& name : node.outputs) signatures[name] = signature = combine(signature, 1);
  }
  return signatures;
}

/// A product must see the DequantizeLinear behind such a node, and a rounding changes more often than what it rounds.
bool only_hands_on(const Node& node) {
  return passes_values_on(node) || node.domain == "pdiff" ||
         is_any(node, {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Slice", "Split"});
}

}  // namespace

PrefixCache::PrefixCache(const Graph& graph, const Work& work, int64_t samples)
    : room_(std::min(kMostBytes, memory_limit() / 8)) {
  // Random streams are numbered from the start of the graph.
  if (std::ranges::any_of(graph.nodes, draws_random_values)) return;
  const std::vector<Lifetime> lifetimes = find_lifetimes(graph, work);
  const std::vector<size_t> cuts = choose_cuts(work, lifetimes);
  // The late cuts save the most. Half the room holds one trial's tensors, and the rest those of earlier trials.
  int64_t left = room_ / 2;
  std::set<std::string> chosen;
  for (auto cut = cuts.rbegin(); cut != cuts.rend(); ++cut) {
    std::vector<std::string> live;
    int64_t bytes = 0;
    for (const Lifetime& lifetime : lifetimes) {
      if (lifetime.made >= *cut || lifetime.last_read < *cut || chosen.contains(*lifetime.name)) continue;
      live.push_back(*lifetime.name);
      bytes += lifetime.size * size_of(DType::f32) * samples;
    }
    if (bytes > left) continue;
    left -= bytes;
    chosen.insert(live.begin(), live.end());
  }
  checkpoints_.assign(chosen.begin(), chosen.end());
}

PrefixCache::Remainder PrefixCache::cut(Model emulated) {
  if (checkpoints_.empty()) return {std::move(emulated)};
  ++clock_;
  Graph& graph = emulated.graph;
  const Signatures signatures = sign(graph);
  std::unordered_map<std::string_view, const Node*> producers;
  for (const Node& node : graph.nodes) {
    for (const std::string& name : node.outputs) producers.emplace(name, &node);
  }
  std::unordered_set<std::string_view> keepable;
  for (std::string_view name : checkpoints_) {
    while (producers.contains(name) && only_hands_on(*producers.at(name))) name = producers.at(name)->inputs[0];
    if (producers.contains(name) && producers.at(name)->outputs.size() == 1) keepable.insert(name);
  }

  Remainder remainder;
  std::unordered_set<std::string> needed;
  for (const ValueInfo& output : graph.outputs) needed.insert(output.name);
  std::vector<Node*> runs;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](const std::string& name) { return needed.contains(name); })) continue;
    if (const std::string& name = node->outputs[0]; keepable.contains(name)) {
      if (const auto entry = entries_.find(signatures.at(name)); entry != entries_.end()) {
        entry->second.last_use = clock_;
        graph.inputs.push_back({name, entry->second.tensors[0].dtype()});
        remainder.reads.push_back(entry->first);
        continue;
      }
      graph.outputs.push_back({name, DType::f32});
      remainder.writes.push_back(signatures.at(name));
    }
    for (std::string& name : names_read_by(*node)) needed.insert(std::move(name));
    runs.push_back(&*node);
  }
  std::vector<Node> nodes;
  nodes.reserve(runs.size());
  for (auto node = runs.rbegin(); node != runs.rend(); ++node) nodes.push_back(std::move(**node));
  graph.nodes = std::move(nodes);
  remainder.model = std::move(emulated);
  return remainder;
}

void PrefixCache::add_inputs(const Remainder& remainder, size_t sample, std::vector<Tensor>& inputs) const {
  for (const Signature signature : remainder.reads) inputs.push_back(entries_.at(signature).tensors[sample]);
}

void PrefixCache::keep(const Remainder& remainder, std::vector<std::vector<Tensor>>& outputs) {
  for (auto signature = remainder.writes.rbegin(); signature != remainder.writes.rend(); ++signature) {
    Entry entry{.last_use = clock_};
    for (std::vector<Tensor>& of_sample : outputs) {
      entry.bytes += of_sample.back().byte_size();
      entry.tensors.push_back(std::move(of_sample.back()));
      of_sample.pop_back();
    }
    const int64_t bytes = entry.bytes;
    if (entries_.try_emplace(*signature, std::move(entry)).second) room_ -= bytes;
  }
  while (room_ < 0) {
    const auto oldest = std::ranges::min_element(entries_, {}, [](const auto& entry) { return entry.second.last_use; });
    room_ += oldest->second.bytes;
    entries_.erase(oldest);
  }
}

}  // namespace pdiff::searching
