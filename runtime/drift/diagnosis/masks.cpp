#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "runtime/drift/diagnosis/faults.h"

namespace pdiff::diagnosis {
namespace {

constexpr double kCoarseScoreStep = 0.25;  // weights are then off by up to an eighth
constexpr double kWidening = 8;            // three bits

/// The nodes from the one that reads the constant to the softmaxes, in the run's graph and its order.
std::vector<const Node*> path_of(const Examination& examination, const MaskConstant& mask) {
  const RunGraph& graph = examination.graph();
  const std::vector<Node>& in_file = examination.variant().model->graph.nodes;
  std::vector<const Node*> path;
  path.reserve(mask.carriers.size() + mask.softmaxes.size());
  for (const std::string& carrier : mask.carriers) path.push_back(graph.maker(carrier));
  for (const size_t softmax : mask.softmaxes) path.push_back(graph.maker(in_file[softmax].outputs.front()));
  std::erase(path, nullptr);
  std::ranges::sort(path);
  path.erase(std::unique(path.begin(), path.end()), path.end());
  return path;
}

void prescribe(Examination& examination, const MaskConstant& mask, Suspicion& suspicion) {
  suspicion.island = examination.graph().chain_behind(mask.tensor).nodes;
  for (const Node* node : path_of(examination, mask)) suspicion.island.push_back(node);
  if (examination.can_clamp_masks()) suspicion.finding.cure.rewrite = Cure::Rewrite::clamp_mask;
}

std::string describe(const MaskConstant& mask) {
  return fmt::format("the mask constant '{}' ({})", mask.tensor, figure(mask.value));
}

/// The format in which a mask turns infinite.
struct Overflow {
  Grid grid;
  bool in_sum = false;  // only once it is added to the scores
};

void report_constant(Examination& examination, const MaskConstant& mask, const Overflow& overflow,
                     const std::string& consequence, bool is_note) {
  const std::string evidence = fmt::format("{} becomes -inf in {}{}; {}", describe(mask), overflow.grid.name,
                                           overflow.in_sum ? " when the scores are added" : "", consequence);
  Suspicion& suspicion = examination.report(FindingKind::mask_constant, mask.tensor,
                                            examination.symptoms().worst_sample(), evidence, overflow.grid);
  suspicion.is_note = is_note;
  suspicion.finding.harm = kLostOutright;
  prescribe(examination, mask, suspicion);
}

/// A node on the mask's path is at fault if it makes NaN from nothing worse than the mask's infinity.
void look_for_nan(Examination& examination, const MaskConstant& mask, const Overflow& overflow) {
  struct Step {
    const Node* node;
    const Observation* result;
    std::vector<const Observation*> operands;
  };
  const RunGraph& graph = examination.graph();
  const int64_t sample = examination.symptoms().worst_sample();
  std::vector<Step> steps;
  for (const Node* node : path_of(examination, mask)) {
    if (is_rearranging(*node) || node->is("Where")) continue;
    steps.push_back({node, &examination.observe(sample, graph.after_rounding(node->outputs.front()))});
    for (const std::string& input : node->inputs) {
      if (!graph.has_weights(*node) || graph.stored(input) == nullptr)
        steps.back().operands.push_back(&examination.observe_own(sample, input));
    }
  }
  examination.then([=, &examination, &mask] {
    const auto is_clean = [&](const Observation* operand) {
      const kernels::ValueSummary& values = operand->drift.candidate;
      return values.nans == 0 && (values.infinities == 0 || examination.mask_in(operand->tensor) != nullptr);
    };
    for (const Step& step : steps) {
      const int64_t nans = step.result->drift.candidate.nans - step.result->drift.reference.nans;
      if (nans <= 0 || !std::ranges::all_of(step.operands, is_clean)) continue;
      const std::string consequence =
          examination.mask_in(step.result->tensor) != nullptr
              ? fmt::format("{} makes {} NaN of it", step.node->label(), nans)
              : fmt::format("rows that are masked entirely give {} NaN in {}", nans, step.node->label());
      return report_constant(examination, mask, overflow, consequence, false);
    }
  });
}

/// The range of the scores that no mask hides.
struct VisibleScores {
  double floor = 0;
  float low = std::numeric_limits<float>::infinity();
  float high = -std::numeric_limits<float>::infinity();
  bool any_hidden = false;

  void add(std::span<const float> scores) {
    for (const float score : scores) {
      any_hidden |= score <= floor;
      if (score <= floor || !std::isfinite(score)) continue;
      low = std::min(low, score);
      high = std::max(high, score);
    }
  }
};

void examine_score_quantizer(Examination& examination, const Node& quantizer, const Grid& grid) {
  const RunGraph& graph = examination.graph();
  const int64_t sample = examination.symptoms().worst_sample();
  const std::string& scores = quantizer.inputs[0];
  const auto visible = std::make_shared<VisibleScores>(VisibleScores{.floor = grid.low / 2});
  examination.observe_own(sample, scores, [visible](const Stretch& stretch) { visible->add(stretch.own); });
  const MaskConstant* mask = examination.mask_in(scores);
  std::vector<const Observation*> terms;  // one of which is the mask, if it is no known constant
  if (const Node* sum = graph.maker(scores); mask == nullptr && sum != nullptr && is_one_of(*sum, {"Add", "Where"})) {
    for (const std::string& input : sum->inputs) terms.push_back(&examination.observe_own(sample, input));
  }
  examination.then([=, &examination, &graph] {
    const double spread = visible->low <= visible->high ? visible->high - visible->low : 0;
    if (-grid.low < kWidening * spread || spread == 0 || (mask == nullptr && (terms.empty() || !visible->any_hidden)))
      return;
    std::string cause;
    std::string_view place = scores;
    if (mask != nullptr) {
      cause = describe(*mask);
      place = examination.variant().model->graph.nodes[mask->node].outputs.front();
    } else {
      const Observation& lowest = **std::ranges::min_element(
          terms, [](const auto* a, const auto* b) { return a->drift.candidate.min < b->drift.candidate.min; });
      cause = fmt::format("the mask '{}' ({})", graph.name_in_file(lowest.tensor), figure(lowest.drift.candidate.min));
    }
    const double step = grid.step_at(1);
    Suspicion& suspicion = examination.report(
        FindingKind::range_outlier, place, sample,
        fmt::format("{} sets the scale of '{}': {} steps by {} there, and the scores lie between {} and {}", cause,
                    graph.name_in_file(scores), grid.name, figure(step), figure(visible->low), figure(visible->high)),
        grid);
    suspicion.finding.tensor = graph.name_in_file(scores);
    suspicion.finding.harm = step > spread ? kLostOutright : std::min(1.0, step * step / 12);
    if (mask != nullptr) return prescribe(examination, *mask, suspicion);
    suspicion.island = graph.island_around(scores);
  });
}

}  // namespace

void examine_mask_constants(Examination& examination, Depth depth) {
  const RunGraph& graph = examination.graph();
  std::map<const MaskConstant*, Overflow> overflows;
  for (const auto& [tensor, loss] : examination.symptoms().clipped()) {
    const std::optional<Grid> grid = graph.grid(tensor);
    const MaskConstant* mask = grid && grid->format && !grid->saturates ? examination.mask_in(tensor) : nullptr;
    if (mask != nullptr) overflows.insert({mask, {*grid, -mask->value <= grid->high}});
  }
  const bool has_nan = examination.symptoms().has_lost_values();
  const bool looks = has_nan == (depth == Depth::pointed);
  if (looks) {  // a converter may have stored the infinity
    for (const MaskConstant& mask : examination.masks()) {
      const std::optional<Grid> grid = graph.grid(mask.tensor);
      if (grid && std::isinf(mask.value)) overflows.insert({&mask, {*grid}});
    }
  }
  for (const auto& [mask, overflow] : overflows) {
    if (looks) look_for_nan(examination, *mask, overflow);
    if (depth != Depth::pointed || std::isinf(mask->value)) continue;
    report_constant(examination, *mask, overflow,
                    "a row that is masked entirely, as in a left-padded batch, would give NaN", true);
  }
}

void examine_score_ranges(Examination& examination) {
  const RunGraph& graph = examination.graph();
  for (const Node& node : graph.nodes()) {
    if (!is_quantizer(node) || !examination.feeds_softmax(node.inputs[0])) continue;
    const Grid grid = graph.grid(node.outputs[0]).value();
    const std::vector<Dataflow::Use> readers = graph.readers(node.outputs[0]);
    const bool is_scores = std::ranges::any_of(readers, [](const Dataflow::Use& use) {
      return is_one_of(*use.node, {"Softmax", "LogSoftmax"}) || is_rearranging(*use.node);
    });
    if (is_scores && grid.scale > 0 && grid.step_at(1) >= kCoarseScoreStep)
      examine_score_quantizer(examination, node, grid);
  }
}

}  // namespace pdiff::diagnosis
