#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "runtime/drift/diagnosis/aftermath.h"
#include "runtime/drift/diagnosis/faults.h"

namespace pdiff::diagnosis {
namespace {

constexpr double kLargestEpsilon = 1e-2;
constexpr size_t kLongestFormula = 8;

/// A node that has a pole at zero, and the formula that makes its operand.
struct Divisor {
  const Node* reader = nullptr;
  std::string_view tensor;
  std::vector<const Node*> formula;  // backwards
  const Node* guard = nullptr;       // adds the epsilon, or clamps to it
  double epsilon = 0;
};

std::string_view operand_with_pole(const RunGraph& graph, const Node& node) {
  if (node.is("Div")) return input_at(node, 1);
  const bool has_pole =
      node.is("Reciprocal") || node.is("Log") || (node.is("Pow") && graph.scalar(input_at(node, 1)).value_or(0) < 0);
  return has_pole ? input_at(node, 0) : std::string_view();
}

Divisor trace(const RunGraph& graph, const Node& reader, std::string_view tensor) {
  Divisor divisor{&reader, tensor};
  for (const Node* node = graph.maker(tensor); node != nullptr && divisor.formula.size() < kLongestFormula;) {
    const bool guards = is_one_of(*node, {"Add", "Max", "Clip"});
    const bool squares = node->is("Pow") || (node->is("Mul") && node->inputs[0] == node->inputs[1]);
    if (!guards && !squares && !node->is("Sqrt") && !node->op.starts_with("Reduce") && !is_rearranging(*node)) break;
    size_t operand = 0;
    if (guards) {
      operand = graph.scalar(node->inputs[0]) ? 1 : 0;
      const std::optional<double> epsilon = graph.scalar(input_at(*node, 1 - operand));
      if (!epsilon || *epsilon < 0 || *epsilon > kLargestEpsilon || divisor.guard != nullptr) break;
      divisor.guard = node;
      divisor.epsilon = *epsilon;
    }
    divisor.formula.push_back(node);
    node = squares && divisor.formula.size() > 1 ? nullptr : graph.maker(input_at(*node, operand));
  }
  return divisor;
}

/// The first node of the formula, or the guard if that is one, whose format has no room for small values.
std::optional<std::pair<const Node*, Grid>> find_loss(const Examination& examination, const Divisor& divisor) {
  const RunGraph& graph = examination.graph();
  std::optional<std::pair<const Node*, Grid>> loss;
  for (const Node* node : divisor.formula) {
    const std::string_view result = graph.after_rounding(node->outputs[0]);
    const std::optional<Grid> grid = graph.grid(result);
    if (!grid || grid->scale == 0) continue;
    if (node == divisor.guard && divisor.epsilon <= grid->step_at(0) / 2) return std::pair(node, *grid);
    if (grid->is_quantizer || examination.symptoms().flushed().contains(result)) loss = {node, *grid};
  }
  return loss;
}

void report_divisor(Examination& examination, const Divisor& divisor, const Node& node, const Grid& grid,
                    const std::string& consequence, bool is_note) {
  const RunGraph& graph = examination.graph();
  const std::string what = &node != divisor.guard ? "small values become"
                           : divisor.epsilon > 0  ? fmt::format("the epsilon {} becomes", figure(divisor.epsilon))
                                                  : "the epsilon is";
  Suspicion& suspicion =
      examination.report(FindingKind::underflow, node.outputs[0], examination.symptoms().worst_sample(),
                         fmt::format("{} 0 in {}, which holds nothing between 0 and {}; {}", what, grid.name,
                                     figure(grid.step_at(0)), consequence),
                         grid);
  suspicion.is_note = is_note;
  suspicion.finding.harm = kLostOutright;
  suspicion.island = divisor.formula;
  suspicion.island.push_back(divisor.reader);
  // The inverse of a tiny value is huge, until it has been multiplied.
  if (divisor.reader->is("Log") || (divisor.reader->is("Div") && !graph.scalar(divisor.reader->inputs[0]))) return;
  for (const Dataflow::Use& use : graph.readers(divisor.reader->outputs[0])) suspicion.island.push_back(use.node);
}

void examine_divisor(Examination& examination, const Divisor& divisor, Depth depth) {
  const auto loss = find_loss(examination, divisor);
  if (!loss) return;
  if (depth == Depth::pointed && loss->first == divisor.guard && divisor.epsilon > 0 && !loss->second.is_quantizer) {
    report_divisor(examination, divisor, *loss->first, loss->second, "a row of zeros would then give NaN or infinity",
                   true);
  }
  if (examination.symptoms().has_lost_values() != (depth == Depth::pointed)) return;
  const auto zeros = std::make_shared<int64_t>(0);
  const Observation& seen =
      examination.observe(examination.symptoms().worst_sample(), divisor.tensor, [zeros](const Stretch& stretch) {
        for (size_t i = 0; i < stretch.own.size(); ++i) *zeros += stretch.own[i] == 0 && stretch.reference[i] != 0;
      });
  examination.then([=, &examination, &seen] {
    if (*zeros == 0) return;
    report_divisor(examination, divisor, *loss->first, loss->second,
                   fmt::format("{} gets a zero in {} of {} places", divisor.reader->label(), *zeros, seen.drift.count),
                   false);
  });
}

/// A tensor that lies below its format's range for the most part.
void examine_flushed(Examination& examination, std::string_view tensor, const Symptoms::Loss& loss, const Grid& grid) {
  constexpr double kLostShare = 0.1;
  const auto aftermath = std::make_shared<Aftermath>(examination, loss.sample, tensor);
  examination.then([=, &examination] {
    const kernels::DriftStatistics& drift = aftermath->origin().drift;
    const double peak = peak_of(drift.reference);
    const double least = grid.format->min_normal();
    if (drift.error_energy <= kLostShare * drift.reference_energy || peak >= least || !aftermath->lasts()) return;
    Suspicion& suspicion =
        examination.report(FindingKind::underflow, tensor, loss.sample,
                           fmt::format("values reach only {}, and {} holds nothing between 0 and {}; {} of {} became 0",
                                       figure(peak), grid.name, figure(grid.step_at(0)), loss.count, loss.size),
                           grid);
    suspicion.finding.harm = std::min(1.0, drift.error_energy / drift.reference_energy);
    aftermath->prescribe([=](double magnitude) { return magnitude >= least; }, suspicion);
  });
}

}  // namespace

void examine_underflow(Examination& examination, Depth depth) {
  const RunGraph& graph = examination.graph();
  for (const Node& node : graph.nodes()) {
    const std::string_view operand = operand_with_pole(graph, node);
    if (!operand.empty()) examine_divisor(examination, trace(graph, node, operand), depth);
  }
  if (depth != Depth::thorough) return;
  for (const auto& [tensor, loss] : examination.symptoms().flushed()) {
    const std::optional<Grid> grid = graph.grid(tensor);
    if (!grid || grid->is_quantizer || 8 * loss.count < loss.size || graph.is_probability(tensor)) continue;
    examine_flushed(examination, tensor, loss, *grid);
  }
}

}  // namespace pdiff::diagnosis
