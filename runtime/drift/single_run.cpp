#include "runtime/drift/single_run.h"

#include <algorithm>
#include <utility>

#include "runtime/drift/calibration.h"
#include "runtime/drift/device_samples.h"
#include "runtime/exec/stopwatch.h"
#include "runtime/precision/emulation.h"

namespace pdiff {

namespace {

/// A model under the policy that the options ask for, calibrated if need be.
struct Prepared {
  Policy policy;
  Samples samples;
  std::vector<std::string> assumptions;

  Prepared(const Model& model, const RunOptions& options)
      : policy(resolve_policy(options.policy, "fp32", {&model})),
        samples(open_job_samples({&model}, options.policy, options.inputs)),
        assumptions(calibrate(policy, model, options.policy, model, options.inputs, samples, options.progress)) {
    assumptions.insert(assumptions.end(), samples.assumptions.begin(), samples.assumptions.end());
  }
};

}  // namespace

RunResult run_model(const Model& model, const RunOptions& options) {
  const auto [policy, samples, assumptions] = Prepared(model, options);
  const Emulation emulation = plan_emulation(model, policy);
  Executor executor(emulation.model);
  RunResult result{.assumptions = assumptions, .warnings = samples.warnings};
  result.warnings.insert(result.warnings.end(), emulation.warnings.begin(), emulation.warnings.end());
  for (int64_t index = 0; index < samples.count; ++index) {
    Sample sample = samples.get(index);
    const std::string prefix = samples.count > 1 ? sample.name + "/" : "";
    for (executor.start(std::move(sample.inputs)); !executor.finished(); executor.advance()) {
      if (options.progress) options.progress((double(index) + executor.progress()) / double(samples.count));
    }
    std::vector<Tensor> outputs = executor.take_outputs();
    for (size_t i = 0; i < outputs.size(); ++i) {
      result.outputs.push_back({prefix + model.graph.outputs[i].name, std::move(outputs[i])});
    }
  }
  return result;
}

Benchmark benchmark_model(const Model& model, const RunOptions& options, int passes) {
  constexpr size_t kLeastPasses = 3;
  constexpr size_t kMostPasses = 200;
  constexpr double kEnoughSeconds = 1;
  const auto [policy, samples, assumptions] = Prepared(model, options);
  const Sample sample = samples.get(0);

  const Stopwatch planning;
  const Model emulated = emulate(model, policy);
  Executor executor(emulated);
  executor.start(sample.inputs);
  Benchmark result{.precision = policy.name(), .planning_seconds = planning.seconds(), .assumptions = assumptions};
  while (!executor.finished()) executor.advance();

  std::vector<std::pair<double, std::map<std::string, OperatorTime>>> timings;
  const Stopwatch total;
  while (passes > 0
             ? std::ssize(timings) < passes
             : timings.size() < kLeastPasses || (timings.size() < kMostPasses && total.seconds() < kEnoughSeconds)) {
    const Stopwatch pass;
    executor.run(sample.inputs);
    const double seconds = pass.seconds();
    timings.emplace_back(seconds, executor.profile());
  }
  std::ranges::sort(timings, [](const auto& a, const auto& b) { return a.first < b.first; });
  result.passes = static_cast<int>(timings.size());
  result.fastest_seconds = timings.front().first;
  result.seconds = timings[timings.size() / 2].first;
  result.operators = std::move(timings[timings.size() / 2].second);
  return result;
}

}  // namespace pdiff
