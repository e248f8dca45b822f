#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "runtime/drift/diagnosis/aftermath.h"
#include "runtime/drift/diagnosis/faults.h"

namespace pdiff::diagnosis {
namespace {

constexpr size_t kLargestIsland = 64;

/// The maker of the tensor, and its readers up to where the values fit again with room for other inputs.
std::vector<const Node*> island_from(const RunGraph& graph, const Aftermath& aftermath, const Grid& grid,
                                     bool& reaches_output) {
  const std::string_view origin = graph.before_rounding(aftermath.origin().tensor);
  std::vector<const Node*> island;
  if (const Node* maker = graph.maker(origin)) island.push_back(maker);
  for (std::vector<std::string_view> wide{origin}; !wide.empty() && island.size() < kLargestIsland;) {
    const std::string_view tensor = wide.back();
    wide.pop_back();
    const Observation* own = aftermath.find(tensor);
    reaches_output |= graph.is_output(tensor) && own != nullptr && peak_of(own->drift.reference) > grid.high;
    for (const Dataflow::Use& use : graph.readers(tensor)) {
      if (std::find(island.begin(), island.end(), use.node) != island.end()) continue;
      island.push_back(use.node);
      const Observation* result = aftermath.find(use.node->outputs.front());
      // A mean of squares may fit on this sample, but only its root is safe.
      const bool squared = use.node->op.starts_with("Reduce") || [&] {
        const auto readers = graph.readers(use.node->outputs.front());
        return readers.size() == 1 && readers[0].node->is("Sqrt");
      }();
      if (squared || (result != nullptr && peak_of(result->drift.reference) > grid.high / 2)) {
        wide.push_back(use.node->outputs.front());
      }
    }
  }
  return island;
}

void judge(Examination& examination, std::string_view tensor, const Symptoms::Loss& loss, const Grid& grid,
           const Aftermath& aftermath) {
  const RunGraph& graph = examination.graph();
  const Observation& origin = aftermath.origin();
  const double peak = origin.paired ? peak_of(origin.drift.reference) : 0;
  const bool lasts = aftermath.lasts();
  const bool is_mask = examination.masks().feeds_softmax(tensor) && graph.maker(tensor) == nullptr && origin.paired &&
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
  suspicion.is_consequence = origin.paired && peak < grid.high / 2;
  suspicion.finding.harm = 2;
  bool reaches_output = false;
  suspicion.island = island_from(graph, aftermath, grid, reaches_output);
  if (reaches_output) {  // which is always rounded
    suspicion.island.clear();
    suspicion.finding.cure.precision = peak < kernels::kBf16.max() ? "bf16" : "fp32";
  }
}

}  // namespace

void examine_overflow(Examination& examination) {
  const RunGraph& graph = examination.graph();
  for (const auto& entry : examination.symptoms().clipped()) {
    const std::string_view tensor = entry.first;
    const Symptoms::Loss& loss = entry.second;
    const std::optional<Grid> grid = graph.grid(tensor);
    if (!grid || !grid->format || grid->saturates || examination.masks().constant_in(tensor) != nullptr) continue;
    const auto aftermath = std::make_shared<Aftermath>(examination, loss.sample, tensor);
    examination.then([=, &examination] { judge(examination, tensor, loss, *grid, *aftermath); });
  }
}

}  // namespace pdiff::diagnosis
