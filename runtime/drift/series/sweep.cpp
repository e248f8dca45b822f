#include "runtime/drift/series/sweep.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/io/context.h"

namespace pdiff {
namespace {

Series::Point point_of(int64_t size, const Comparison& comparison) {
  Series::Point point{.at = size};
  for (const RunReport& run : comparison.runs) {
    point.runs.push_back({.findings = run.findings, .passed = passes(run, comparison.gate)});
    for (const TensorDrift& output : run.outputs) point.runs.back().outputs.push_back({output, output.name});
  }
  return point;
}

}  // namespace

Comparison sweep(const Model& reference, const Model* candidate, const CompareOptions& options,
                 const SweepOptions& along) {
  require(!along.sizes.empty() && std::ranges::min(along.sizes) > 0, "--sweep needs sizes of at least 1");
  require(options.inputs.path.empty(), "--sweep generates inputs of each size, so it does not go with --inputs");
  require(!options.inputs.dims.contains(along.axis), "axis '{}' has both --dim and --sweep", along.axis);
  require(options.policy.save_ranges.empty(),
          "--sweep calibrates at each size, so it has no one set of ranges to save");
  const double work = std::accumulate(along.sizes.begin(), along.sizes.end(), 0.0);
  double done = 0;
  Series series{.axis = along.axis};
  Comparison worst;
  for (const int64_t size : along.sizes) {
    CompareOptions sized = part_of(options, done / work, (done + double(size)) / work);
    sized.inputs.dims[along.axis] = size;
    Comparison comparison =
        within(fmt::format("--sweep at {}={}", along.axis, size), [&] { return compare(reference, candidate, sized); });
    done += double(size);
    series.points.push_back(point_of(size, comparison));
    if (standing_of(series.points.back().runs.back()) <= standing_of(series.points[series.detailed].runs.back())) {
      series.detailed = series.points.size() - 1;
      worst = std::move(comparison);
    }
  }
  // Tables must also hold the positions of the largest size.
  const int64_t growth = 1 + (std::ranges::max(along.sizes) - 1) / series.points[series.detailed].at;
  for (RunReport& run : worst.runs) {
    for (Finding& finding : run.findings) finding.cure.max_length *= growth;
  }
  worst.series = std::move(series);
  return worst;
}

}  // namespace pdiff
