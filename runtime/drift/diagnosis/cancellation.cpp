#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "runtime/drift/diagnosis/aftermath.h"
#include "runtime/drift/diagnosis/faults.h"

namespace pdiff::diagnosis {
namespace {

constexpr double kLeastShrinking = 10;  // a decimal digit
constexpr double kLeastLossDb = 14;     // most of that digit must show as error
constexpr size_t kLargestIsland = 48;   // nodes, roundings included

double rms_of(const Observation& seen) { return std::sqrt(seen.drift.reference_energy / double(seen.drift.count)); }

/// What is left of each row of the reference once its mean is taken off.
struct RowSpread {
  double energy = 0;
  double sum = 0;
  double squares = 0;

  void add(const Stretch& stretch) {
    const int64_t width = stretch.shape.empty() ? 1 : stretch.shape.back();
    int64_t column = stretch.offset % width;
    for (const double value : stretch.reference) {
      sum += value;
      squares += value * value;
      if (++column < width) continue;
      energy += std::max(0.0, squares - sum * sum / double(width));
      sum = squares = 0;
      column = 0;
    }
  }
};

struct Suspect {
  const Node* node;
  const Observation* result;
  std::vector<const Observation*> operands;
  std::shared_ptr<RowSpread> spread;  // of a fused norm, which subtracts inside
};

void judge(Examination& examination, const Suspect& suspect, double least_db) {
  const RunGraph& graph = examination.graph();
  const Observation& result = *suspect.result;
  const double result_db = result.drift.sqnr_db();
  if (!result.paired || !result.seen() || result_db >= least_db || result.drift.nonfinite_mismatches > 0) return;
  const Observation* largest = nullptr;
  for (const Observation* operand : suspect.operands) {
    if (!operand->seen() || operand->drift.sqnr_db() < std::max(result_db, 0.0) + kLeastLossDb) return;
    if (largest == nullptr || rms_of(*operand) > rms_of(*largest)) largest = operand;
  }
  const double before = rms_of(*largest);
  const double after =
      suspect.spread ? std::sqrt(suspect.spread->energy / double(largest->drift.count)) : rms_of(result);
  const std::optional<Grid> grid = graph.grid(largest->tensor);
  if (!(before >= kLeastShrinking * after) || !grid || grid->scale == 0) return;

  const int64_t sample = examination.symptoms().worst_sample();
  const auto aftermath = std::make_shared<Aftermath>(examination, sample, result.tensor);
  examination.then([=, &examination, &graph] {
    if (!aftermath->lasts()) return;
    Suspicion& suspicion = examination.report(
        FindingKind::cancellation, suspect.node->outputs[0], sample,
        fmt::format("values of about {} cancel to about {}, and {} steps by {} at their size; {}", figure(before),
                    figure(after), grid->name, figure(grid->step_at(before)),
                    result_db > 0 ? fmt::format("{:.1f} dB are left", result_db) : "nothing is left"),
        *grid);
    suspicion.finding.harm = std::min(1.0, std::pow(10, -result_db / 10));
    suspicion.island = graph.chain_behind(suspect.node->outputs[0]).nodes;
    suspicion.island.resize(std::min(suspicion.island.size(), kLargestIsland));
  });
}

}  // namespace

void examine_cancellation(Examination& examination, double needed_db) {
  const RunGraph& graph = examination.graph();
  const int64_t sample = examination.symptoms().worst_sample();
  for (const Node& node : graph.nodes()) {
    const bool centers = node.is("LayerNormalization") || node.is("InstanceNormalization");
    const bool adds = is_one_of(node, {"Add", "Sub", "Sum"});
    if (!centers && !adds && !is_one_of(node, {"ReduceSum", "ReduceMean"})) continue;
    const std::string_view result = graph.after_rounding(node.outputs[0]);
    if (!graph.grid(node.inputs[0]) || graph.partner(result).empty() || examination.mask_in(result) != nullptr)
      continue;
    Suspect suspect{&node, &examination.observe(sample, result)};
    if (centers) {
      suspect.spread = std::make_shared<RowSpread>();
      suspect.operands = {&examination.observe(sample, node.inputs[0],
                                               [spread = suspect.spread](const Stretch& s) { spread->add(s); })};
    } else {
      for (size_t i = 0; i < (adds ? node.inputs.size() : 1); ++i)
        suspect.operands.push_back(&examination.observe(sample, node.inputs[i]));
    }
    examination.then([=, &examination] { judge(examination, suspect, std::max(kSoundFloatDb, needed_db)); });
  }
}

}  // namespace pdiff::diagnosis
