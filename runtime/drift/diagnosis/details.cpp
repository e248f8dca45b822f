#include "runtime/drift/diagnosis/details.h"

#include <algorithm>
#include <deque>
#include <map>

namespace pdiff::diagnosis {
namespace {

constexpr size_t kMostOutputs = 6;
constexpr size_t kMostLayers = 12;

/// The worst first, and at most `most_alike` of each operator.
std::vector<const TensorDrift*> worst_of(const std::vector<TensorDrift>& tensors, size_t most, size_t most_alike) {
  std::vector<const TensorDrift*> ranked;
  ranked.reserve(tensors.size());
  for (const TensorDrift& tensor : tensors) ranked.push_back(&tensor);
  std::ranges::stable_sort(ranked, [](auto* a, auto* b) { return a->statistics.sqnr_db() < b->statistics.sqnr_db(); });
  std::map<std::string_view, size_t> alike;
  std::vector<const TensorDrift*> worst;
  for (const TensorDrift* tensor : ranked) {
    if (worst.size() < most && alike[tensor->op]++ < most_alike) worst.push_back(tensor);
  }
  return worst;
}

void request(Examination& examination, std::string_view tensor, int64_t sample, TensorDetail& detail) {
  const RunGraph& graph = examination.graph();
  if (const Node* node = graph.maker(tensor)) {
    detail.node = node->label();
    detail.op = node->op;
    detail.scope = node->scope;
  }
  if (const std::optional<Grid> grid = graph.grid(tensor); grid && grid->scale > 0) {
    detail.format = grid->name;
    detail.smallest = grid->step_at(0);
    detail.largest = std::max(-grid->low, grid->high);
  }
  const Observation& seen = examination.observe(sample, tensor, [&detail](const Stretch& stretch) {
    if (stretch.offset == 0) detail.profile = DriftProfile(stretch.shape);
    detail.profile.add(stretch.offset, stretch.reference, stretch.own);
    detail.reference.add(stretch.reference);
    detail.own.add(stretch.own);
  });
  examination.then([sample, &examination, &detail, &seen] {
    detail.shape = seen.shape;
    detail.sqnr_db = seen.drift.sqnr_db();
    detail.sample = examination.sample_name(sample);
    if (!seen.seen()) detail.name.clear();
  });
}

}  // namespace

std::vector<TensorDetail> collect_details(Examination& examination, const RunReport& run) {
  const RunGraph& graph = examination.graph();
  std::deque<TensorDetail> details;
  const auto add = [&](std::string_view tensor, int64_t sample) {
    const std::string_view name = graph.partner(tensor);
    if (name.empty() || std::ranges::any_of(details, [&](const auto& d) { return d.name == name; })) return;
    request(examination, tensor, sample, details.emplace_back(TensorDetail{.name = std::string(name)}));
  };
  const int64_t worst = examination.symptoms().worst_sample();
  for (const Finding& finding : run.findings) add(graph.after_rounding(finding.tensor), finding.sample);
  for (const TensorDrift* output : worst_of(run.outputs, kMostOutputs, kMostOutputs)) add(output->partner, worst);
  for (const TensorDrift* layer : worst_of(run.tensors, kMostLayers, 2)) add(layer->partner, worst);
  examination.carry_out();
  std::erase_if(details, [](const TensorDetail& detail) { return detail.name.empty(); });
  return {std::make_move_iterator(details.begin()), std::make_move_iterator(details.end())};
}

}  // namespace pdiff::diagnosis
