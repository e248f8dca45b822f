#include "runtime/drift/side_by_side.h"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_set>
#include <utility>

#include "runtime/drift/follower.h"

namespace pdiff {
namespace {

ExecutorOptions leader_options(const Graph& graph, TensorScope scope) {
  if (scope == TensorScope::outputs) return {};
  std::unordered_set<std::string_view> constants;
  for (const Node& node : graph.nodes) {
    if (node.is("Constant")) constants.insert(node.outputs.begin(), node.outputs.end());
  }
  const Watch watch = scope == TensorScope::all ? Watch::always : Watch::between_kernels;
  return {.watch = [=](const std::string& name) { return constants.contains(name) ? Watch::never : watch; }};
}

class Runs {
 public:
  Runs(const Model& reference, const std::vector<Variant>& variants, TensorScope scope)
      : graph_(reference.graph), leader_(reference, leader_options(reference.graph, scope)) {
    for (const Variant& variant : variants) followers_.emplace_back(reference, leader_, variant, scope);
  }

  Tally run(int64_t index, const Samples& samples, const Progress& progress) {
    const Sample sample = samples.get(index);
    leader_.start(sample.inputs);
    for (Follower& follower : followers_) follower.start(sample);
    while (advance()) {
      double done = leader_.progress();
      for (const Follower& follower : followers_) done += follower.executor().progress();
      if (progress) progress((double(index) + done / double(followers_.size() + 1)) / double(samples.count));
    }
    Tally tally{.samples = 1, .reference_seconds = leader_.seconds()};
    for (const std::string* name : std::exchange(shown_, {})) tally.shown.insert(*name);
    const std::vector<Tensor> outputs = leader_.take_outputs();
    for (Follower& follower : followers_) tally.runs.push_back(follower.finish(index, outputs, tally.warnings));
    return tally;
  }

  Measurements report(const Tally& tally) const {
    std::vector<const std::string*> in_order;
    for (const Node& node : graph_.nodes) {
      for (const std::string& name : node.outputs) {
        if (tally.shown.contains(name)) in_order.push_back(&name);
      }
    }
    Measurements result{.reference_seconds = tally.reference_seconds / double(tally.samples),
                        .warnings = tally.warnings};
    for (size_t i = 0; i < followers_.size(); ++i)
      result.runs.push_back(followers_[i].report(tally.runs.at(i), in_order, tally.samples));
    return result;
  }

 private:
  /// Advances whichever run is being waited for, so that little waits even where the graphs differ in order.
  bool advance() {
    for (Follower& follower : followers_) {
      if (follower.executor().finished() || !(follower.is_behind() || leader_.finished())) continue;
      follower.advance();
      return true;
    }
    if (leader_.finished()) return false;
    const int stages = leader_.stages_planned();
    for (const Piece& piece : leader_.advance()) {
      shown_.insert(piece.name);
      for (Follower& follower : followers_) follower.offer(piece);
    }
    if (leader_.stages_planned() != stages) {
      for (Follower& follower : followers_) follower.drop_unmatched();
    }
    return true;
  }

  const Graph& graph_;
  Executor leader_;
  std::deque<Follower> followers_;
  std::unordered_set<const std::string*> shown_;
};

}  // namespace

void prepare(const Model& reference, std::vector<Variant>& variants, TensorScope scope) {
  std::map<const Model*, std::shared_ptr<const Partners>> partners;
  for (Variant& variant : variants) {
    if (!variant.emulated) {
      Emulation emulation = plan_emulation(*variant.model, variant.policy);
      variant.emulated = std::make_shared<Model>(std::move(emulation.model));
      variant.formats = std::move(emulation.formats);
      variant.warnings = std::move(emulation.warnings);
    }
    if (variant.partners || scope == TensorScope::outputs) continue;
    std::shared_ptr<const Partners>& shared = partners[variant.model];
    if (!shared) shared = std::make_shared<Partners>(pair_tensors(reference.graph, variant.model->graph));
    variant.partners = shared;
  }
}

Measurements run_side_by_side(const Model& reference, std::vector<Variant> variants, const Samples& samples,
                              TensorScope scope, const Progress& progress) {
  prepare(reference, variants, scope);
  Runs runs(reference, variants, scope);
  Tally whole;
  for (int64_t index = 0; index < samples.count; ++index) whole.merge(runs.run(index, samples, progress));
  return runs.report(whole);
}

void tally_samples(const Model& reference, const std::vector<Variant>& variants, const Samples& samples, int64_t first,
                   int64_t end, TensorScope scope, const Progress& progress, const std::function<void(Tally)>& add) {
  Runs runs(reference, variants, scope);
  for (int64_t index = first; index < end; ++index) add(runs.run(index, samples, progress));
}

Measurements measurements_of(const Model& reference, const std::vector<Variant>& variants, TensorScope scope,
                             const Tally& tally) {
  return Runs(reference, variants, scope).report(tally);
}

}  // namespace pdiff
