#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "runtime/drift/diagnosis/aftermath.h"
#include "runtime/drift/diagnosis/faults.h"

namespace pdiff::diagnosis {
namespace {

void judge(Examination& examination, std::string_view tensor, const Symptoms::Loss& loss, const Grid& grid,
           const Aftermath& aftermath) {
  const RunGraph& graph = examination.graph();
  const Observation& origin = aftermath.origin();
  const double peak = origin.paired ? peak_of(origin.drift.reference) : 0;
  const bool lasts = aftermath.lasts();
  const bool is_mask = examination.feeds_softmax(tensor) && graph.maker(tensor) == nullptr && origin.paired &&
                       origin.drift.reference.min <= kMaskLevel && origin.drift.reference.max <= 0;
  const bool beyond = peak > grid.high;
  std::string evidence =
      is_mask  ? fmt::format("the mask holds {}, and {} ends at {}", figure(-peak), grid.name, figure(-grid.high))
      : beyond ? fmt::format("values reach {}, and {} ends at {}", figure(peak), grid.name, figure(grid.high))
               : fmt::format("values pass {}, where {} ends", figure(grid.high), grid.name);
  evidence += fmt::format("; {} of {} became {}", loss.count, loss.size,
                          grid.format->specials == kernels::Specials::ieee ? "infinite" : "NaN");
  if (!lasts) {
    evidence += ", which the next nodes absorb on these inputs";
  } else if (!examination.symptoms().has_lost_values()) {
    evidence += ", though the outputs stay finite";
  }
  Suspicion& suspicion = examination.report(is_mask ? FindingKind::mask_constant : FindingKind::overflow, tensor,
                                            loss.sample, evidence, grid);
  suspicion.is_note = !lasts;
  // The true values fit, or even those that stay finite are already wrong by a third.
  const bool arrives_wrong = 10 * origin.drift.error_energy > origin.drift.reference_energy;
  suspicion.is_consequence = origin.paired && (peak < grid.high / 2 || arrives_wrong);
  suspicion.finding.harm = kLostOutright;
  // With room for other inputs.
  aftermath.prescribe([&](double magnitude) { return magnitude <= grid.high / 2; }, suspicion);
}

}  // namespace

void examine_overflow(Examination& examination) {
  const RunGraph& graph = examination.graph();
  for (const auto& entry : examination.symptoms().clipped()) {
    const std::string_view tensor = entry.first;
    const Symptoms::Loss& loss = entry.second;
    const std::optional<Grid> grid = graph.grid(tensor);
    if (!grid || !grid->format || grid->saturates || examination.mask_in(tensor) != nullptr) continue;
    const auto aftermath = std::make_shared<Aftermath>(examination, loss.sample, tensor);
    examination.then([=, &examination] { judge(examination, tensor, loss, *grid, *aftermath); });
  }
}

}  // namespace pdiff::diagnosis
