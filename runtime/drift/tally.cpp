#include "runtime/drift/tally.h"

#include <algorithm>

namespace pdiff {
namespace {

template <class T>
void merge_each(std::vector<T>& items, const std::vector<T>& later) {
  items.resize(std::max(items.size(), later.size()));
  for (size_t i = 0; i < later.size(); ++i) items[i].merge(later[i]);
}

}  // namespace

void RunTally::Sums::merge(const Sums& later) {
  if (statistics.count == 0) shape = later.shape;
  Drift::merge(later);
  losses += later.losses;
}

void RunTally::merge(const RunTally& later) {
  seconds += later.seconds;
  for (const auto& [op, time] : later.operator_seconds) operator_seconds[op] += time;
  merge_each(outputs, later.outputs);
  for (const auto& [name, sums] : later.tensors) tensors[name].merge(sums);
}

void Tally::merge(const Tally& later) {
  samples += later.samples;
  reference_seconds += later.reference_seconds;
  shown.insert(later.shown.begin(), later.shown.end());
  merge_each(runs, later.runs);
  merge_each(symptoms, later.symptoms);
  warnings.insert(warnings.end(), later.warnings.begin(), later.warnings.end());
}

}  // namespace pdiff
