#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/format.h"
#include "kernels/statistics.h"
#include "runtime/graph/tensor.h"

namespace pdiff {

enum class TensorScope { outputs, layers, all };

/// Throws for an unknown name.
TensorScope tensor_scope_named(const std::string& name);

/// How far one tensor of a run lies from the reference's, over all samples.
struct TensorDrift {
  // The reference's tensor, and the node that makes it.
  std::string name;
  std::string node;
  std::string op;
  std::string scope;
  std::string partner;  // the run's own tensor
  Shape shape;          // in the first sample
  kernels::DriftStatistics statistics;
  kernels::LossCounts losses;
};

struct Finding {
  std::string kind;
  std::string node;
  std::string message;
};

/// One run, held against the reference.
struct RunReport {
  std::string model;
  std::string precision;  // "fp32" for plain float32, "as written" for a file with narrow types or Q/DQ
  double seconds = 0;     // for one sample
  std::vector<TensorDrift> outputs;
  std::vector<TensorDrift> tensors;  // in the reference's order
  int64_t unpaired = 0;              // tensors of the reference that found no partner
  std::vector<Finding> findings;
};

struct Gate {
  std::optional<double> min_sqnr_db;
  std::optional<double> min_cosine;

  bool admits(const kernels::DriftStatistics& statistics) const;
  bool admits(const RunReport& run) const;
};

struct Comparison {
  std::string reference;
  double reference_seconds = 0;
  std::vector<RunReport> runs;  // the last is the candidate
  Gate gate;
  bool passed = false;
  int64_t samples = 0;
  std::map<std::string, int64_t> dims;
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;
};

}  // namespace pdiff
