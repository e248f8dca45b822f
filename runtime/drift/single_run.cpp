#include "runtime/drift/single_run.h"

#include <algorithm>
#include <utility>

#include "runtime/exec/stopwatch.h"
#include "runtime/precision/emulation.h"

namespace pdiff {

RunResult run_model(const Model& model, const RunOptions& options) {
  const Policy policy = resolve_policy(options.policy, "fp32", {&model});
  const Samples samples = open_samples({&model}, options.inputs);
  const Model emulated = emulate(model, policy);
  Executor executor(emulated);
  RunResult result{.assumptions = samples.assumptions, .warnings = samples.warnings};
  for (int64_t index = 0; index < samples.count; ++index) {
    Sample sample = samples.get(index);
    const std::string prefix = samples.count > 1 ? sample.name + "/" : "";
    std::vector<Tensor> outputs = executor.run(std::move(sample.inputs));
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
  const Policy policy = resolve_policy(options.policy, "fp32", {&model});
  const Samples samples = open_samples({&model}, options.inputs);
  const Sample sample = samples.get(0);

  const Stopwatch planning;
  const Model emulated = emulate(model, policy);
  Executor executor(emulated);
  executor.start(sample.inputs);
  Benchmark result{
      .precision = policy.name(), .planning_seconds = planning.seconds(), .assumptions = samples.assumptions};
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
  std::sort(timings.begin(), timings.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  result.passes = static_cast<int>(timings.size());
  result.fastest_seconds = timings.front().first;
  result.seconds = timings[timings.size() / 2].first;
  result.operators = std::move(timings[timings.size() / 2].second);
  return result;
}

}  // namespace pdiff
