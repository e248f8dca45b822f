#include "runtime/drift/calibration.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <mutex>
#include <unordered_map>

#include "kernels/parallel.h"
#include "runtime/drift/device_samples.h"
#include "runtime/drift/shared_job.h"
#include "runtime/exec/executor.h"
#include "runtime/graph/error.h"
#include "runtime/graph/suggest.h"
#include "runtime/io/atomic_file.h"
#include "runtime/precision/policy_file.h"
#include "runtime/precision/smoothing.h"
#include "runtime/precision/versions.h"

namespace pdiff {
namespace {

using Progress = std::function<void(double share)>;
using Observer = std::function<void(TensorRange& range, std::span<const float> values, int64_t offset)>;
/// The range that each tensor of a run adds to.
using Watched = std::unordered_map<std::string, TensorRange*>;

void observe_run(const Model& model, const Watched& watched, const Samples& samples, const Observer& observe,
                 const Progress& progress) {
  Executor executor(
      model, {.watch = [&](const std::string& name) { return watched.contains(name) ? Watch::always : Watch::never; }});
  for (int64_t index = 0; index < samples.count; ++index) {
    const Sample sample = samples.get(index);
    for (size_t i = 0; i < sample.inputs.size(); ++i) {
      const auto input = watched.find(model.graph.inputs.at(i).name);
      if (input != watched.end()) observe(*input->second, sample.inputs[i].values<float>(), 0);
    }
    for (executor.start(sample.inputs); !executor.finished();) {
      for (const Piece& piece : executor.advance())
        observe(*watched.at(*piece.name), piece.values.values<float>(), piece.offset);
      progress((double(index) + executor.progress()) / double(samples.count));
    }
  }
}

void add_to_histogram(Histogram& histogram, std::span<const float> values) {
  constexpr int64_t kGrain = 1 << 17;
  if (std::ssize(values) <= kGrain) return histogram.add(values);
  std::mutex mutex;
  kernels::parallel_for(std::ssize(values), kGrain, [&](int64_t begin, int64_t end) {
    Histogram part;
    part.add(values.subspan(begin, end - begin));
    const std::lock_guard lock(mutex);
    histogram.merge(part);
  });
}

void add_to_channels(TensorRange& range, std::span<const float> values, int64_t offset) {
  std::vector<float>& maxima = range.channel_maxima;
  while (!values.empty()) {
    const size_t first = offset % maxima.size();
    const size_t count = std::min(values.size(), maxima.size() - first);
    for (size_t i = 0; i < count; ++i) {
      const float magnitude = std::abs(values[i]) <= FLT_MAX ? std::abs(values[i]) : 0;
      maxima[first + i] = magnitude > maxima[first + i] ? magnitude : maxima[first + i];
    }
    values = values.subspan(count);
    offset = 0;
  }
}

Watched tensors_to_calibrate(const Graph& graph, Ranges& ranges) {
  const ElementTypes types = infer_element_types(graph);
  const StoredTensors stored(graph);
  Watched watched;
  const auto add = [&](const std::string& name) {
    if (has_roundable_type(types, name) && !stored.is_fixed(name)) watched[name] = &ranges.tensors[name];
  };
  for (const ValueInfo& input : graph.inputs) add(input.name);
  for (const Node& node : graph.nodes) {
    if (!only_permutes(node) || stored.is_fixed(node.inputs[0])) std::ranges::for_each(node.outputs, add);
  }
  return watched;
}

std::string count_of(int64_t samples, bool generated) {
  return fmt::format("{} {}sample{}", samples, generated ? "generated " : "", samples == 1 ? "" : "s");
}

Samples adapted(Samples samples, const Model& from, const Model& to) {
  if (&from == &to) return samples;
  samples.get = [get = samples.get, &from, &to](int64_t index) {
    Sample sample = get(index);
    sample.inputs = adapt_inputs(sample, from, to);
    return sample;
  };
  return samples;
}

/// The samples of each, in turn.
Samples joined(const Samples& first, const Samples& second) {
  return {.count = first.count + second.count, .get = [first, second](int64_t index) {
            return index < first.count ? first.get(index) : second.get(index - first.count);
          }};
}

}  // namespace

Ranges measure_ranges(const Model& model, const Policy& policy, const Samples& samples, const Progress& progress) {
  const double passes = policy.smoothing ? 2 : 1;
  const auto report = [&](double pass) {
    return [&, pass](double share) {
      if (progress) progress((pass + share) / passes);
    };
  };
  Ranges ranges{samples.count, samples.generated, policy.calibration.method != CalibrationMethod::minmax};
  Policy rest = policy;
  Model measured = model;
  if (policy.smoothing) {
    Watched inputs;
    for (const auto& [name, channels] : smoothable_tensors(model.graph)) {
      inputs[name] = &ranges.tensors[name];
      inputs[name]->channel_maxima.resize(channels);
    }
    SharedJob::add_ranges(ranges, samples,
                          [&](const Samples& some) { observe_run(model, inputs, some, add_to_channels, report(0)); });
    rest.ranges = std::make_shared<const Ranges>(ranges);
    measured = smooth(model, rest);
  }
  const Watched watched = tensors_to_calibrate(measured.graph, ranges);
  if (policy.scheme.calibrate_with_quantized_weights) {
    rest.view = Policy::View::weights_only;
    measured = emulate(measured, rest);
  }
  const auto observe = [&](TensorRange& range, std::span<const float> values, int64_t /*offset*/) {
    range.values.merge(summarize(values));
    if (ranges.has_histograms) add_to_histogram(range.histogram, values);
  };
  SharedJob::add_ranges(
      ranges, samples, [&](const Samples& some) { observe_run(measured, watched, some, observe, report(passes - 1)); });
  return ranges;
}

std::vector<std::string> calibrate(Policy& policy, const Model& model, const PolicyOptions& options,
                                   const Model& reference, const InputOptions& inputs, const Samples& judged,
                                   const Progress& progress, bool runs_judged) {
  require_no_scales_in_subgraphs(model.graph, policy);
  if (!policy.needs_ranges() || policy.ranges) return {};
  const std::vector<std::string>& paths = options.calibration;
  const auto files = std::ranges::count_if(paths, is_ranges_file);
  require(files == 0 || files == std::ssize(paths), "--calibration takes either samples or files of ranges, not both");
  Ranges ranges;
  const bool on_archives = calibrates_on_archives(options);
  std::string source = on_archives ? " from the config's archives" : paths.empty() ? "" : " from " + quoted_list(paths);
  if (files != 0) {
    for (const std::string& path : paths) ranges.merge(load_ranges(path));
    require(ranges.has_histograms || policy.calibration.method == CalibrationMethod::minmax,
            "{} needs histograms, which the ranges{} lack: save them with that method",
            name_of(policy.calibration.method), source);
  } else {
    Samples samples = on_archives     ? open_archives(*options.pulsar2, reference, inputs)
                      : paths.empty() ? judged
                                      : Samples{};
    for (const std::string& path : paths)
      samples = joined(samples, open_samples({&reference, &model}, {.path = path, .values = inputs.values}));
    ranges = measure_ranges(model, policy, adapted(samples, reference, model), progress);
  }
  if (!options.save_ranges.empty()) write_file(options.save_ranges, ranges_to_json(ranges));

  const Calibration& how = policy.calibration;
  std::string text = fmt::format(
      "ranges by {} over {}{}",
      how.method == CalibrationMethod::percentile ? fmt::format("percentile {}", how.percentile) : name_of(how.method),
      count_of(ranges.samples, ranges.generated), source);
  const bool same_data =
      on_archives ? runs_on_archives(options, inputs) : paths.empty() || std::ranges::contains(paths, inputs.path);
  if (runs_judged && same_data) text += ", the very data that it then runs on, which flatters the result";
  if (ranges.generated) text += " (give real samples with --calibration)";
  policy.ranges = std::make_shared<const Ranges>(std::move(ranges));
  return {std::move(text)};
}

}  // namespace pdiff
