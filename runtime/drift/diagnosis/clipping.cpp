#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "runtime/drift/diagnosis/faults.h"

namespace pdiff::diagnosis {
namespace {

/// What a range would cut off the values.
struct Excess {
  double low = 0;
  double high = 0;
  int64_t count = 0;
  double energy = 0;

  void add(std::span<const float> values) {
    for (const float value : values) {
      const double beyond = std::max(low - value, value - high);
      if (beyond <= 0 || !std::isfinite(beyond)) continue;
      ++count;
      energy += beyond * beyond;
    }
  }
};

void examine_range(Examination& examination, std::string_view rounded, int64_t sample, const Grid& grid,
                   double least_db) {
  const RunGraph& graph = examination.graph();
  const std::string_view tensor = graph.before_rounding(rounded);
  const std::string_view settled = graph.after_rounding(tensor);
  const bool paired = !graph.partner(settled).empty();
  const bool floor_is_meant = (grid.low == 0 && !paired) || examination.feeds_softmax(tensor);  // a Relu, or a mask
  const auto excess = std::make_shared<Excess>(Excess{floor_is_meant ? -HUGE_VAL : grid.low, grid.high});
  // The reference's values, so that what earlier errors push out of range is not blamed on this one.
  const Observation& seen =
      examination.observe(sample, paired ? settled : tensor, [excess](const Stretch& s) { excess->add(s.reference); });
  examination.then([=, &examination, &graph, &seen] {
    const double share = excess->energy / seen.drift.reference_energy;
    const double step = grid.step_at(grid.high);
    const bool beyond_rounding = excess->energy > double(excess->count) * step * step;
    if (excess->count == 0 || !beyond_rounding || -10 * std::log10(share) >= least_db) return;
    const kernels::ValueSummary& values = seen.drift.reference;
    Suspicion& suspicion = examination.report(
        FindingKind::clipping, tensor, sample,
        fmt::format("values run from {} to {}, but {} covers {} to {} here; clipping {} of {} leaves {:.1f} dB",
                    figure(values.min), figure(values.max), grid.name, figure(grid.low), figure(grid.high),
                    excess->count, seen.drift.count, -10 * std::log10(share)),
        grid);
    suspicion.finding.harm = std::min(1.0, share);
    suspicion.finding.cure.recalibrate = grid.is_quantizer;
    suspicion.island = graph.island_around(tensor);
  });
}

}  // namespace

void examine_clipping(Examination& examination, Depth depth, double needed_db) {
  constexpr int64_t kOneIn = 100;  // a percentile calibration means to clip one value in a thousand at most
  const RunGraph& graph = examination.graph();
  for (const auto& [tensor, loss] : examination.symptoms().clipped()) {
    const std::optional<Grid> grid = graph.grid(tensor);
    if (!grid || !grid->saturates || grid->scale == 0) continue;
    const std::vector<Dataflow::Use> readers = graph.readers(tensor);
    if (readers.empty() && !graph.is_output(tensor)) continue;  // a scale or a zero point
    const bool clamped_anyway = !readers.empty() && grid->low == 0 &&
                                std::ranges::all_of(readers, [](const auto& use) { return use.node->is("Clip"); });
    // Quantizers fold a Relu into the range of the layer before it.
    const Node* maker = graph.maker(tensor);
    const bool may_be_relu = grid->low == 0 && maker != nullptr && (maker->is("Add") || graph.has_weights(*maker));
    const bool stands_out = kOneIn * loss.count >= loss.size && !may_be_relu && !examination.feeds_softmax(tensor);
    if (clamped_anyway || stands_out != (depth == Depth::pointed)) continue;
    examine_range(examination, tensor, loss.sample, *grid, std::max(kSoundQuantizerDb, needed_db));
  }
}

}  // namespace pdiff::diagnosis
