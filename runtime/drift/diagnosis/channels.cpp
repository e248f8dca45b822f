#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "runtime/drift/diagnosis/faults.h"

namespace pdiff::diagnosis {
namespace {

constexpr double kWidening = 8;     // three bits
constexpr int64_t kFewOneIn = 16;   // channels
constexpr double kCollapsedDb = 6;  // one bit

double peak_of(const SliceDrift& slice) { return slice.low <= slice.high ? std::max(-slice.low, slice.high) : 0; }

/// The SQNR that a step leaves to values of this mean square, or 0 dB where they vanish.
double sqnr_with_step(double mean_square, double step) {
  return std::max(0.0, 10 * std::log10(12 * mean_square / (step * step)));
}

/// Zeros, as after a Relu, survive any step.
double sqnr_with_step(const SliceDrift& slice, const Grid& grid) {
  const double mean_square = slice.reference_energy / double(std::max<int64_t>(1, slice.nonzero));
  return sqnr_with_step(mean_square, grid.step_at(std::sqrt(mean_square)));
}

void judge_channels(Examination& examination, std::string_view tensor, const AxisProfile& axis, const Grid& grid,
                    double least_db) {
  std::vector<SliceDrift> channels = axis.slices;
  const bool is_weight = examination.graph().stored(tensor) != nullptr;
  // A stored channel of zeros may be one that has collapsed.
  if (!is_weight) std::erase_if(channels, [](const SliceDrift& channel) { return channel.nonzero == 0; });
  if (channels.size() < 2) return;
  std::ranges::stable_sort(channels, [](const auto& a, const auto& b) { return peak_of(a) > peak_of(b); });
  const double peak = peak_of(channels.front());
  const auto small = std::ranges::find_if(channels, [&](const auto& c) { return kWidening * peak_of(c) <= peak; });
  if (small == channels.end() || peak == 0) return;
  const int64_t large = small - channels.begin();
  const int64_t sample = examination.symptoms().worst_sample();
  const SliceDrift& median = small[(channels.end() - small) / 2];
  const double median_db = sqnr_with_step(median, grid);
  const std::string step = figure(grid.step_at(0));
  Suspicion* suspicion = nullptr;
  if (large <= std::max<int64_t>(1, std::ssize(channels) / kFewOneIn) && median_db < least_db && median.nonzero > 0) {
    const auto first = std::ranges::find_if(axis.slices, [&](const auto& c) { return peak_of(c) == peak; });
    suspicion = &examination.report(FindingKind::range_outlier, tensor, sample,
                                    fmt::format("{} of {} channels along axis {} (the largest is {}) {} {}, while the "
                                                "rest stay within {}; {} steps by {}, which leaves them {:.1f} dB",
                                                large, axis.size, axis.axis, (first - axis.slices.begin()) * axis.width,
                                                large == 1 ? "reaches" : "reach", figure(peak), figure(peak_of(*small)),
                                                grid.name, step, median_db),
                                    grid);
  } else if (const auto lost = std::count_if(small, channels.end(),
                                             [&](const auto& c) { return sqnr_with_step(c, grid) < kCollapsedDb; });
             2 * lost > std::ssize(channels)) {
    suspicion = &examination.report(
        FindingKind::collapsed_channel, tensor, sample,
        fmt::format("{} of {} channels along axis {} are left with a bit or less: others reach {}, so {} steps by {}",
                    lost, axis.size, axis.axis, figure(peak), grid.name, step),
        grid);
  }
  if (suspicion == nullptr) return;
  suspicion->finding.harm = std::pow(10, -median_db / 10) / 2;
  suspicion->island = examination.graph().island_around(tensor);
}

void examine_channels(Examination& examination, std::string_view tensor, Grid grid, double least_db) {
  const auto profile = std::make_shared<std::optional<DriftProfile>>();
  const auto add = [profile](const Stretch& stretch) {
    if (!*profile) profile->emplace(stretch.shape, kLeastSliceCount);
    (*profile)->add(stretch.offset, stretch.reference, stretch.reference);
  };
  // The reference's values, where there are any: in the run, an earlier quantizer may have emptied the small channels.
  const int64_t sample = examination.symptoms().worst_sample();
  const bool is_own = grid.scale == 0 || examination.graph().stored(tensor) != nullptr;
  const Observation& seen =
      is_own ? examination.observe_own(sample, tensor, add) : examination.observe(sample, tensor, add);
  examination.then([=, &examination, &seen]() mutable {
    const kernels::ValueSummary& values = seen.drift.reference;
    // Channels far beyond the range did not set it: they are clipped, or the run has smoothed them away.
    if (!*profile || (!is_own && diagnosis::peak_of(values) > 2 * std::max(-grid.low, grid.high))) return;
    if (grid.scale == 0) grid.scale = (std::max(values.max, 0.0F) - std::min(values.min, 0.0F)) / 255.0;  // dynamic
    // Channels come last in a sequence and second in an image, and first or last in a weight.
    const int early = examination.graph().stored(tensor) != nullptr ? 0 : 1;
    const size_t before = examination.suspicions().size();
    const std::vector<AxisProfile>& axes = (*profile)->axes();
    for (auto axis = axes.rbegin(); axis != axes.rend() && examination.suspicions().size() == before; ++axis) {
      if (axis->axis == early || axis->axis + 1 == std::ssize(seen.shape))
        judge_channels(examination, tensor, *axis, grid, least_db);
    }
  });
}

const Node* concat_behind(const RunGraph& graph, std::string_view tensor) {
  const Node* node = graph.maker(tensor);
  while (node != nullptr && is_rearranging(*node)) node = graph.maker(node->inputs[0]);
  return node != nullptr && node->is("Concat") ? node : nullptr;
}

/// Whether the ranges of a Concat's parts already show that none of them is dwarfed.
bool parts_are_alike(const RunGraph& graph, const Node& concat, const Grid& whole) {
  return std::ranges::all_of(concat.inputs, [&](const std::string& input) {
    const std::optional<Grid> part = graph.grid(input);
    return part && part->is_quantizer && part->scale != whole.scale &&
           kWidening * (part->high - part->low) > whole.high - whole.low;
  });
}

void examine_parts(Examination& examination, const Node& concat, const Grid& grid) {
  const RunGraph& graph = examination.graph();
  const int64_t sample = examination.symptoms().worst_sample();
  std::vector<const Observation*> parts;
  parts.reserve(concat.inputs.size());
  for (const std::string& input : concat.inputs)
    parts.push_back(&examination.observe_own(sample, graph.before_rounding(input)));
  examination.then([=, &examination, &graph, &concat] {
    const auto peak = [](const Observation* part) { return diagnosis::peak_of(part->drift.candidate); };
    const Observation* widest = *std::ranges::max_element(parts, [&](auto* a, auto* b) { return peak(a) < peak(b); });
    const double step = grid.step_at(0);
    for (const Observation* part : parts) {
      if (peak(part) == 0 || peak(part) > step || kWidening * peak(part) > peak(widest)) continue;
      Suspicion& suspicion = examination.report(
          FindingKind::collapsed_channel, concat.outputs[0], sample,
          fmt::format("'{}' stays within {} but shares a scale with '{}', which reaches {}; {} steps by {}, so {}",
                      graph.name_in_file(part->tensor), figure(peak(part)), graph.name_in_file(widest->tensor),
                      figure(peak(widest)), grid.name, figure(step),
                      2 * peak(part) <= step ? "all of it becomes 0" : "a bit of it is left at most"),
          grid);
      suspicion.finding.harm = 1;
      suspicion.finding.destroys_output = graph.is_output(concat.outputs[0]) || !examination.symptoms().ruins().empty();
      suspicion.island = graph.island_around(concat.outputs[0]);
      return;
    }
  });
}

}  // namespace

void examine_quantized_channels(Examination& examination, Depth depth, double needed_db) {
  const RunGraph& graph = examination.graph();
  std::vector<std::pair<std::string_view, Grid>> suspects;
  bool any_vanishes = false;  // for the most part
  for (const Node& node : graph.nodes()) {
    if (!is_quantizer(node) && !is_stored_codes(graph, node)) continue;
    const Grid grid = graph.grid(node.outputs[0]).value();
    const std::string_view tensor = is_quantizer(node) ? node.inputs[0] : node.outputs[0];
    if (grid.scale == 0 && !node.is("DynamicQuantizeLinear")) continue;
    if (graph.readers(node.outputs[0]).empty() && !graph.is_output(tensor)) continue;  // a scale or a zero point
    if (examination.feeds_softmax(tensor) || graph.is_probability(tensor)) continue;
    const Node* concat = grid.scale > 0 ? concat_behind(graph, tensor) : nullptr;
    if (concat != nullptr && !parts_are_alike(graph, *concat, grid) &&
        graph.is_output(tensor) == (depth == Depth::pointed)) {
      examine_parts(examination, *concat, grid);
    }
    // What only rearranges a quantized tensor adds no fault of its own.
    const Node* maker = graph.maker(tensor);
    const auto earlier = maker != nullptr && is_rearranging(*maker) ? graph.grid(maker->inputs[0]) : std::nullopt;
    if (!earlier || !earlier->is_quantizer) suspects.emplace_back(tensor, grid);
    const auto flushed = examination.symptoms().flushed().find(node.outputs[0]);
    any_vanishes |=
        flushed != examination.symptoms().flushed().end() && 2 * flushed->second.count > flushed->second.size;
  }
  if (any_vanishes != (depth == Depth::pointed)) return;
  for (const auto& [tensor, grid] : suspects)
    examine_channels(examination, tensor, grid, std::max(kSoundQuantizerDb, needed_db));
}

void examine_collapsed_outputs(Examination& examination) {
  const RunGraph& graph = examination.graph();
  for (const Symptoms::Ruin& ruin : examination.symptoms().ruins()) {
    const std::optional<Grid> grid = graph.grid(ruin.output);
    // A few channels of a wide output are nearly dead in most trained models.
    if (!ruin.collapsed || kFewOneIn * ruin.count < ruin.size || !grid || graph.is_probability(ruin.output)) continue;
    if (grid->scale == 0 || ruin.rms > grid->step_at(0)) continue;  // it collapsed earlier
    Suspicion& suspicion = examination.report(
        FindingKind::collapsed_channel, ruin.output, ruin.sample,
        fmt::format(
            "{} of {} {} of '{}', from {} on, become a single value: they are about {}, and {} steps by {} there",
            ruin.count, ruin.size,
            ruin.axis == AxisProfile::kRows ? "rows" : fmt::format("slices along axis {}", ruin.axis), ruin.output,
            ruin.first, figure(ruin.rms), grid->name, figure(grid->step_at(0))),
        *grid);
    suspicion.finding.harm = 0.9;  // after a Concat's own account of the same
    suspicion.finding.destroys_output = true;
    if (grid->is_quantizer) {
      suspicion.island = graph.island_around(ruin.output);
    } else {
      suspicion.finding.cure.precision = "bf16";
    }
  }
}

}  // namespace pdiff::diagnosis
