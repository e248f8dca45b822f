#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/exec/executor.h"
#include "runtime/inputs/samples.h"
#include "runtime/io/tensor_files.h"
#include "runtime/precision/policy.h"

namespace pdiff {

/// Without a precision, the model runs as written.
struct RunOptions {
  PolicyOptions policy;
  InputOptions inputs;
  /// For `run_model`. It may throw to stop the work.
  std::function<void(double share)> progress;
};

struct RunResult {
  /// With several samples, each name starts with its sample's and a slash.
  std::vector<NamedTensor> outputs;
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;
};

RunResult run_model(const Model& model, const RunOptions& options);

struct Benchmark {
  std::string precision;
  int passes = 0;
  double seconds = 0;  // the median
  double fastest_seconds = 0;
  double loading_seconds = 0;  // for the caller to fill in
  double planning_seconds = 0;
  std::map<std::string, OperatorTime> operators;  // in the median pass
  std::vector<std::string> assumptions;
};

/// Times passes on the first sample, after one to warm up. With `passes` 0 it takes about a second, and at least three.
Benchmark benchmark_model(const Model& model, const RunOptions& options, int passes = 0);

}  // namespace pdiff
