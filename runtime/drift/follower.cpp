#include "runtime/drift/follower.h"

#include <algorithm>
#include <utility>

#include "runtime/drift/scores.h"
#include "runtime/drift/signature.h"
#include "runtime/graph/error.h"

namespace pdiff {
namespace {

std::unordered_map<std::string_view, const Node*> producers_of(const Graph& graph) {
  std::unordered_map<std::string_view, const Node*> producers;
  for (const Node& node : graph.nodes) {
    for (const std::string& output : node.outputs) producers.emplace(output, &node);
  }
  return producers;
}

TensorDrift with_sums(TensorDrift drift, const RunTally::Sums& sums) {
  drift.shape = sums.shape;
  static_cast<Drift&>(drift) = sums;
  drift.losses = sums.losses;
  return drift;
}

}  // namespace

Follower::Follower(const Model& reference, const Executor& leader, const Variant& variant, TensorScope scope)
    : reference_(reference),
      leader_(leader),
      variant_(variant),
      scope_(scope),
      executor_(*variant.emulated,
                {.count_losses = true, .watch = [this](const std::string& name) { return watch(name); }}),
      producers_(producers_of(variant.model->graph)),
      output_partners_(pair_by_name_or_place(reference.graph.outputs, variant.model->graph.outputs)) {
  const auto reference_producers = producers_of(reference.graph);
  const auto score_terms = find_score_terms(reference.graph);
  const Partners none;
  for (const auto& [name, partner] : scope == TensorScope::outputs ? none : *variant.partners) {
    const auto producer = reference_producers.find(name);
    Pair& pair = pairs_[producer->first] = make_pair(producer->second, name, partner);
    pair.may_be_masked = score_terms.contains(name);
    pairs_of_partner_[pair.drift.partner].push_back(&pair);
  }
  for (size_t i = 0; i < output_partners_.size(); ++i) {
    if (output_partners_[i] < 0) continue;
    const std::string& name = reference.graph.outputs[i].name;
    const auto producer = reference_producers.find(name);
    outputs_.push_back(make_pair(producer == reference_producers.end() ? nullptr : producer->second, name,
                                 variant.model->graph.outputs[output_partners_[i]].name));
  }
  require(!outputs_.empty(), "{} and {} have no output in common", reference.path, variant.model->path);
}

Follower::Pair Follower::make_pair(const Node* node, const std::string& name, const std::string& partner) const {
  Pair pair{.drift = {.name = name, .partner = partner}, .rounded_in = {partner}};
  if (node != nullptr) {
    pair.drift.node = node->label();
    pair.drift.op = node->op;
    pair.drift.scope = node->scope;
  }
  // A Q/DQ pair or a Cast round trip loses its values before its last node.
  constexpr size_t kRoundTrip = 2;
  for (auto producer = producers_.find(partner);
       producer != producers_.end() && passes_values_on(*producer->second) && pair.rounded_in.size() <= kRoundTrip;
       producer = producers_.find(pair.rounded_in.back())) {
    pair.rounded_in.push_back(producer->second->inputs[0]);
  }
  if (const auto held = variant_.formats.find(partner); held != variant_.formats.end()) {
    pair.drift.format = held->second.format.name();
    pair.drift.scale = held->second.scale;
    pair.drift.zero_point = held->second.zero_point;
    for (const std::string& place : held->second.losses_at) {
      if (place != partner) pair.rounded_in.push_back(place);
    }
  }
  return pair;
}

Watch Follower::watch(const std::string& tensor) const {
  const auto pairs = pairs_of_partner_.find(tensor);
  if (pairs == pairs_of_partner_.end()) return Watch::never;
  Watch watch = Watch::never;
  for (const Pair* pair : pairs->second) {
    const std::optional<bool> shown = leader_.watches(pair->drift.name);
    if (shown.value_or(scope_ == TensorScope::all)) return Watch::always;
    if (!shown) watch = Watch::between_kernels;
  }
  return watch;
}

void Follower::start(const Sample& sample) { executor_.start(adapt_inputs(sample, reference_, *variant_.model)); }

void Follower::advance() {
  const int stages = executor_.stages_planned();
  for (const Piece& piece : executor_.advance()) {
    for (Pair* pair : pairs_of_partner_.at(*piece.name)) {
      if (leader_.watches(pair->drift.name).value_or(true)) enqueue(*pair, kOwn, piece);
    }
  }
  if (executor_.stages_planned() != stages) drop_unmatched();
}

void Follower::offer(const Piece& reference_piece) {
  const auto pair = pairs_.find(*reference_piece.name);
  if (pair != pairs_.end() && executor_.watches(pair->second.drift.partner).value_or(true)) {
    enqueue(pair->second, kReference, reference_piece);
  }
}

void Follower::enqueue(Pair& pair, Side side, Piece piece) {
  pair.queue.push(side, std::move(piece), backlog_, [&](const Piece& reference, const Tensor& own) {
    if (pair.sums.statistics.count == 0) pair.sums.shape = reference.shape;
    kernels::DriftStatistics drift = measure(reference.values, own);
    const bool masked = pair.may_be_masked && (drift.reference.min <= kMaskLevel || drift.reference.infinities > 0);
    if (masked && own.dtype() == DType::f32 && reference.values.dtype() == DType::f32) {
      drift = measure_unmasked(reference.values.values<float>(), own.values<float>());
    }
    pair.sums.statistics.merge(drift);
  });
}

void Follower::drop_unmatched() {
  for (auto& [name, pair] : pairs_) {
    if (pair.queue.holds(kOwn) && !leader_.watches(name).value_or(true)) pair.queue.drop(kOwn, backlog_);
    if (pair.queue.holds(kReference) && !executor_.watches(pair.drift.partner).value_or(true)) {
      pair.queue.drop(kReference, backlog_);
    }
  }
}

void Follower::add_losses(Pair& pair) {
  for (const std::string& name : pair.rounded_in) {
    if (const auto lost = executor_.losses().find(name); lost != executor_.losses().end())
      pair.sums.losses += lost->second;
  }
}

RunTally Follower::finish(int64_t sample, const std::vector<Tensor>& reference_outputs,
                          std::vector<std::string>& warnings) {
  RunTally tally{.seconds = executor_.seconds()};
  for (const auto& [op, time] : executor_.profile()) tally.operator_seconds[op] = time.seconds;
  for (auto& entry : pairs_) {
    entry.second.queue.reset(backlog_);
    add_losses(entry.second);
    tally.tensors.emplace(entry.first, std::exchange(entry.second.sums, {}));
  }
  const std::vector<Tensor> outputs = executor_.take_outputs();
  std::vector<OutputPair> compared;
  auto pair = outputs_.begin();
  for (size_t i = 0; i < output_partners_.size(); ++i) {
    if (output_partners_[i] < 0) continue;
    const Tensor& expected = reference_outputs[i];
    const Tensor& actual = outputs[output_partners_[i]];
    const TensorDrift& drift = pair->drift;
    add_losses(*pair);
    RunTally::Sums& sums = tally.outputs.emplace_back(std::exchange(pair++->sums, {}));
    sums.shape = expected.shape();
    if (same_but_for_ones(expected.shape(), actual.shape())) {
      compared.push_back({variant_.gate.measure(drift.name, expected, actual), drift.partner, expected, actual});
      static_cast<Drift&>(sums) = compared.back();
      continue;
    }
    std::string message =
        fmt::format("output '{}' has shape {} in {} but {} in {}", drift.name, Listed{expected.shape()},
                    reference_.path, Listed{actual.shape()}, variant_.model->path);
    // Where values decide a shape, as a speech model's durations do, another shape is drift and not a wrong model.
    require(executor_.stages_planned() > 1, "{}", message);
    warnings.push_back(message + " under " + variant_.policy.name() + ", which fails the gate");
    static_cast<Drift&>(sums) = variant_.gate.total_loss(drift.name, std::max(expected.size(), actual.size()));
  }
  if (variant_.after_sample) variant_.after_sample(sample, executor_, compared);
  return tally;
}

RunReport Follower::report(const RunTally& tally, const std::vector<const std::string*>& shown, int64_t samples) const {
  RunReport report{.model = variant_.model->path, .seconds = tally.seconds / double(samples)};
  for (const auto& [op, seconds] : tally.operator_seconds) report.operator_seconds[op] = seconds / double(samples);
  for (size_t i = 0; i < outputs_.size(); ++i)
    report.outputs.push_back(with_sums(outputs_[i].drift, tally.outputs.at(i)));
  for (const std::string* name : shown) {
    const auto pair = pairs_.find(*name);
    if (pair != pairs_.end() && tally.tensors.at(*name).statistics.count > 0) {
      report.tensors.push_back(with_sums(pair->second.drift, tally.tensors.at(*name)));
    } else {
      ++report.unpaired;
    }
  }
  return report;
}

}  // namespace pdiff
