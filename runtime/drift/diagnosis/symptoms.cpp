#include "runtime/drift/diagnosis/symptoms.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/drift/profile.h"

namespace pdiff::diagnosis {
namespace {

/// Float32 leaves noise of about 1e-7 of a tensor's size where the true values are zero.
constexpr double kNoiseEnergyShare = 1e-12;

void note_loss(Symptoms::Losses& losses, const std::string& name, const Symptoms::Loss& loss) {
  if (loss.count == 0) return;
  Symptoms::Loss& kept = losses.try_emplace(name, loss).first->second;
  if (loss.output_sqnr_db < kept.output_sqnr_db) kept = loss;
}

Symptoms::Ruin ruin_along(const AxisProfile& axis, const kernels::DriftStatistics& whole) {
  const double noise = kNoiseEnergyShare * whole.reference_energy / double(axis.slices.size());
  Symptoms::Ruin ruined{.axis = axis.axis, .size = axis.size};
  Symptoms::Ruin collapsed = ruined;
  collapsed.collapsed = true;
  for (int64_t index = 0; index < std::ssize(axis.slices); ++index) {
    const SliceDrift& slice = axis.slices[index];
    if (!slice.is_ruined() || slice.reference_energy <= noise) continue;
    Symptoms::Ruin& ruin = slice.low == slice.high ? collapsed : ruined;
    if (ruin.count == 0) ruin.first = index * axis.width;
    ruin.count += axis.width;
    ruin.rms = std::max(ruin.rms, std::sqrt(slice.reference_energy / double(slice.count)));
  }
  return collapsed.count > 0 ? collapsed : ruined;
}

}  // namespace

void Symptoms::add(int64_t sample, const Executor& run, const std::vector<OutputPair>& outputs) {
  double sqnr_db = std::numeric_limits<double>::infinity();
  for (const OutputPair& output : outputs) {
    sqnr_db = std::min(sqnr_db, output.statistics.sqnr_db());
    has_lost_values_ |= output.statistics.nonfinite_mismatches > 0;
    look_for_ruin(sample, output);
  }
  note_sample(sample, sqnr_db);
  for (const auto& [name, lost] : run.losses()) {
    const int64_t size = run.rounded_size(name);
    note_loss(clipped_, name, {lost.clipped, size, sample, sqnr_db});
    note_loss(flushed_, name, {lost.flushed, size, sample, sqnr_db});
  }
}

void Symptoms::look_for_ruin(int64_t sample, const OutputPair& output) {
  if (output.reference.dtype() != DType::f32 || output.own.dtype() != DType::f32) return;
  if (output.statistics.error_energy == 0) return;
  DriftProfile profile(output.reference.shape(), kLeastSliceCount);
  profile.add(0, output.reference.values<float>(), output.own.values<float>());
  for (const AxisProfile& axis : profile.axes()) {
    Ruin ruin = ruin_along(axis, output.statistics);
    if (ruin.count == 0) continue;
    ruin.output = output.name;
    ruin.sample = sample;
    note_ruin(ruin);
  }
}

void Symptoms::note_ruin(const Ruin& ruin) {
  const auto known = std::ranges::find_if(ruins_, [&](const Ruin& r) { return r.output == ruin.output; });
  if (known == ruins_.end()) {
    ruins_.push_back(ruin);
  } else if (ruin.collapsed && !known->collapsed) {
    *known = ruin;
  }
}

void Symptoms::note_sample(int64_t sample, double sqnr_db) {
  if (!worst_sqnr_db_ || sqnr_db < *worst_sqnr_db_) {
    worst_sqnr_db_ = sqnr_db;
    worst_sample_ = sample;
  }
}

void Symptoms::merge(const Symptoms& later) {
  if (later.worst_sqnr_db_) note_sample(later.worst_sample_, *later.worst_sqnr_db_);
  has_lost_values_ |= later.has_lost_values_;
  for (const auto& [name, loss] : later.clipped_) note_loss(clipped_, name, loss);
  for (const auto& [name, loss] : later.flushed_) note_loss(flushed_, name, loss);
  for (const Ruin& ruin : later.ruins_) note_ruin(ruin);
}

}  // namespace pdiff::diagnosis
