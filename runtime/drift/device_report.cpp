#include "runtime/drift/device_report.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/drift/device_files.h"
#include "runtime/drift/device_gains.h"
#include "runtime/drift/device_runner.h"
#include "runtime/exec/stopwatch.h"
#include "runtime/graph/convert.h"
#include "runtime/io/context.h"
#include "runtime/precision/vendors/ethos_u.h"
#include "runtime/precision/vendors/pulsar2_config.h"
#include "runtime/precision/vendors/tosa_lowering.h"

namespace pdiff {
namespace {

using Words = std::vector<std::string>;

/// Fills each placeholder in one sweep, so that a path is never searched for more.
std::string filled(const std::string& word, const std::map<std::string, std::string>& values) {
  std::string result;
  for (size_t at = 0; at < word.size();) {
    const auto starts_here = [&](const auto& entry) { return word.compare(at, entry.first.size(), entry.first) == 0; };
    const auto value = std::ranges::find_if(values, starts_here);
    if (value == values.end() && (word.compare(at, 6, "{input") == 0 || word.compare(at, 7, "{output") == 0)) {
      fail(
          "'{}' has an unknown placeholder; there are {{inputs}}, {{outputs}}, {{input_files}}, and {{input0}} and so "
          "on for each input",
          word);
    }
    result += value != values.end() ? value->second : word.substr(at, 1);
    at += value != values.end() ? value->first.size() : 1;
  }
  return result;
}

/// Returns the folder of the outputs.
std::string start_runner(const DeviceOptions& options, const DeviceFiles& files, const std::vector<Tensor>& inputs,
                         const ScratchFolder& scratch) {
  const std::string in = scratch.path() + "/in";
  std::string out = scratch.path() + "/out";
  files.write_inputs(in, inputs);
  make_folder(out);
  std::map<std::string, std::string> values{{"{inputs}", in}, {"{outputs}", out}};
  Words paths;
  for (size_t i = 0; i < inputs.size(); ++i) {
    values[fmt::format("{{input{}}}", i)] = paths.emplace_back(files.input_path(in, i));
  }
  values["{input_files}"] = fmt::format("{}", fmt::join(paths, ","));
  within("--runner", [&] {
    Words words = split_command(options.runner);
    for (std::string& word : words) word = filled(word, values);
    run_device_command(words, options.timeout_seconds);
  });
  return out;
}

Drift drift_between(const Gate& gate, const std::string& output, const Tensor& reference, const Tensor& candidate) {
  require(reference.shape() == candidate.shape(), "an output has the shape {} in the reference and {} on the device",
          Listed{reference.shape()}, Listed{candidate.shape()});
  return gate.measure(output, reference, reference.dtype() == DType::f32 ? convert(candidate, DType::f32) : candidate);
}

RunReport run_device(const Model& reference, const Model& model, const Emulation& emulation, const Samples& samples,
                     const CompareOptions& options, const Gate& gate, std::vector<TensorDrift>& against_emulation) {
  const DeviceOptions& device = options.device;
  const DeviceFiles files(model, emulation, options.policy.pulsar2.get(), device.layout);
  const std::vector<int> partners = pair_by_name_or_place(reference.graph.outputs, model.graph.outputs);
  RunReport run{.model = device.runner.empty() ? device.outputs : split_command(device.runner)[0],
                .precision = "device"};
  for (size_t i = 0; i < partners.size(); ++i) {
    if (partners[i] < 0) continue;
    run.outputs.push_back({.name = reference.graph.outputs[i].name, .partner = model.graph.outputs[partners[i]].name});
  }
  against_emulation = run.outputs;
  Executor exact(reference);
  Executor emulated(emulation.model);
  for (int64_t index = 0; index < samples.count; ++index) {
    const Sample sample = samples.get(index);
    const std::vector<Tensor> inputs = adapt_inputs(sample, reference, model);
    const std::vector<Tensor> expected = exact.run(sample.inputs);
    const std::vector<Tensor> predicted = emulated.run(inputs);
    std::optional<ScratchFolder> scratch;
    std::string folder = sample_folder(device.outputs, index, samples.count);
    if (device.runner.empty()) {
      files.check_inputs(folder, inputs);
    } else {
      const Stopwatch watch;
      folder = start_runner(device, files, inputs, scratch.emplace());
      run.seconds += watch.seconds() / double(samples.count);
    }
    size_t row = 0;
    for (size_t i = 0; i < partners.size(); ++i) {
      if (partners[i] < 0) continue;
      const Tensor& prediction = predicted[partners[i]];
      const Tensor actual = files.read_output(folder, partners[i], prediction.shape());
      if (index == 0) run.outputs[row].shape = against_emulation[row].shape = actual.shape();
      run.outputs[row].merge(drift_between(gate, reference.graph.outputs[i].name, expected[i], actual));
      against_emulation[row++].merge(drift_between(gate, reference.graph.outputs[i].name, prediction, actual));
    }
  }
  return run;
}

}  // namespace

void check_device_options(const DeviceOptions& options) {
  require(options.outputs.empty() || options.runner.empty(), "give either --device-outputs or --runner, not both");
  require(options.has_device() || (!options.layout.quantized && !options.layout.channels_last),
          "--quantized and --channels-last describe the files of --device-outputs or --runner");
  require(options.timeout_seconds > 0, "--runner-timeout must be above 0");
  if (options.runner.empty()) return;
  within("--runner", [&] { split_command(options.runner); });
  require(options.runner.contains("{outputs}"),
          "--runner: the command needs {{outputs}}, the folder that it writes to; see --help");
}

void add_device_report(Comparison& comparison, const Model& reference, const Variant& emulated, const Policy& policy,
                       const Samples& samples, const CompareOptions& options) {
  const Pulsar2Config* config = options.policy.pulsar2.get();
  const bool is_ethos_u = options.policy.profile == kEthosU;
  if (config == nullptr && !options.device.skip_gains)
    add_mask_gain(reference, emulated, comparison.runs.back(), samples, options);
  if (config == nullptr && !is_ethos_u && !options.device.has_device()) return;
  DeviceReport report;
  if (config != nullptr) {
    DeviceReport::Pulsar2 own{comparison.runs.size() - 1, config->per_layer && policy.quantizes(), config->analysis,
                              policy.not_modelled};
    own.not_modelled.insert(own.not_modelled.end(), config->build_only.begin(), config->build_only.end());
    if (policy.quantizes() && !options.device.skip_gains) {
      own.variations = vary_recipe(reference, emulated, comparison.runs.back(), samples, options);
    }
    report.pulsar2 = std::move(own);
  }
  if (is_ethos_u) report.left_to_qdq = left_in_float(emulated.emulated->graph);
  if (options.device.has_device()) {
    comparison.runs.push_back(run_device(reference, *emulated.model, {*emulated.emulated, emulated.formats}, samples,
                                         options, comparison.gate, report.against_emulation));
    if (options.device.runner.empty()) {
      comparison.assumptions.emplace_back("the device ran on the inputs that write-inputs gives with these options");
    } else {
      comparison.assumptions.emplace_back("the device's time is that of the whole command");
    }
  }
  comparison.device = std::make_shared<const DeviceReport>(std::move(report));
}

}  // namespace pdiff
