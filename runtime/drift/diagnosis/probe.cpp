#include "runtime/drift/diagnosis/probe.h"

#include <fmt/format.h>

#include <unordered_map>
#include <unordered_set>

#include "runtime/drift/piece_queue.h"
#include "runtime/graph/convert.h"
#include "runtime/ops/core/registry.h"

namespace pdiff::diagnosis {
namespace {

/// No file can hold this name: it is not UTF-8.
constexpr char kTapMark = '\xff';

/// The ancestors of the tapped tensors. Each tap is an Identity, so that inputs and stored tensors show too.
Model tapped(const Model& model, const std::vector<Tap>& taps, std::string Tap::* side) {
  const std::vector<Node>& nodes = model.graph.nodes;
  std::unordered_map<std::string_view, std::vector<size_t>> taps_of;
  std::unordered_set<std::string> needed;
  for (size_t index = 0; index < taps.size(); ++index) {
    if ((taps[index].*side).empty()) continue;
    taps_of[taps[index].*side].push_back(index);
    needed.insert(taps[index].*side);
  }
  std::vector<bool> kept(nodes.size());
  for (size_t index = nodes.size(); index-- > 0;) {
    // Random operators draw by their place among their like, so all of them stay.
    bool keep = draws_random_values(nodes[index]);
    for (const std::string& name : nodes[index].outputs) keep = keep || needed.contains(name);
    if (!keep) continue;
    kept[index] = true;
    for (std::string& name : names_read_by(nodes[index])) needed.insert(std::move(name));
  }

  Model result{.path = model.path, .graph = {.inputs = model.graph.inputs}, .opsets = model.opsets};
  const auto add_taps = [&](const std::string& name) {
    const auto found = taps_of.find(name);
    if (found == taps_of.end()) return;
    for (const size_t index : found->second) {
      result.graph.nodes.push_back({.op = "Identity",
                                    .opset = kNewestOpset,
                                    .inputs = {name},
                                    .outputs = {fmt::format("{}{}", kTapMark, index)}});
    }
  };
  for (const ValueInfo& input : model.graph.inputs) add_taps(input.name);
  for (const auto& [name, weight] : model.graph.initializers) {
    if (!needed.contains(name)) continue;
    result.graph.initializers.emplace(name, weight);
    add_taps(name);
  }
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (!kept[index]) continue;
    result.graph.nodes.push_back(nodes[index]);
    for (const std::string& name : nodes[index].outputs) add_taps(name);
  }
  return result;
}

void show(const Tap& tap, const Piece& reference, const Tensor& own) {
  const Tensor a = convert(reference.values, DType::f32);
  const Tensor b = convert(own, DType::f32);
  tap.see({reference.shape, reference.offset, a.values<float>(), b.values<float>()});
}

}  // namespace

void probe(const Model& reference, const Variant& variant, const Sample& sample, const std::vector<Tap>& taps,
           const Progress& progress) {
  const ExecutorOptions options{
      .watch = [](const std::string& name) { return name.starts_with(kTapMark) ? Watch::always : Watch::never; }};
  const Model models[]{tapped(reference, taps, &Tap::reference), tapped(*variant.emulated, taps, &Tap::own)};
  Executor runs[]{Executor(models[kReference], options), Executor(models[kOwn], options)};
  runs[kReference].start(sample.inputs);
  runs[kOwn].start(adapt_inputs(sample, reference, *variant.model));

  std::vector<PieceQueue> queues(taps.size());
  Backlog backlog{};
  while (!runs[kReference].finished() || !runs[kOwn].finished()) {
    const bool own_is_behind = runs[kReference].finished() || backlog[kReference] > backlog[kOwn];
    const Side side = own_is_behind && !runs[kOwn].finished() ? kOwn : kReference;
    for (const Piece& piece : runs[side].advance()) {
      const size_t index = std::stoul(piece.name->substr(1));
      const Tap& tap = taps[index];
      if (tap.reference.empty()) {
        show(tap, piece, piece.values);
      } else {
        queues[index].push(side, piece, backlog, [&](const Piece& a, const Tensor& b) { show(tap, a, b); });
      }
    }
    if (progress) progress(runs[kOwn].progress());
  }
}

}  // namespace pdiff::diagnosis
