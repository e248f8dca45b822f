#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/format.h"
#include "kernels/statistics.h"
#include "runtime/drift/finding.h"
#include "runtime/drift/gate.h"
#include "runtime/drift/profile.h"
#include "runtime/drift/series/series.h"
#include "runtime/graph/tensor.h"

namespace pdiff {

enum class TensorScope { outputs, layers, all };

/// Throws for an unknown name.
TensorScope tensor_scope_named(const std::string& name);

/// How far one tensor of a run lies from the reference's, over all samples.
struct TensorDrift : Drift {
  // The reference's tensor, and the node that makes it.
  std::string name;
  std::string node;
  std::string op;
  std::string scope;
  std::string partner;  // the run's own tensor
  Shape shape;          // in the first sample
  kernels::LossCounts losses;
  /// Its node's own error, when fed the reference's inputs; only if that was asked for.
  std::optional<kernels::DriftStatistics> own;
  /// What the policy holds it in; empty if it stays exact. The scale is 0 unless it has a single one.
  std::string format;
  float scale = 0;
  int32_t zero_point = 0;
};

/// One run, held against the reference.
struct RunReport {
  std::string model;
  std::string precision;  // "fp32" for plain float32, "as written" for a file with narrow types or Q/DQ
  double seconds = 0;     // for one sample
  std::vector<TensorDrift> outputs;
  std::vector<TensorDrift> tensors;                // in the reference's order
  int64_t unpaired = 0;                            // tensors of the reference that found no partner
  std::map<std::string, double> operator_seconds;  // for one sample
  std::vector<Finding> findings;                   // the most harmful first
  std::vector<Finding> notes;                      // hazards that these inputs did not trigger
  /// In `tensors`, the first from which drift beyond the gate leads to an output that misses it.
  std::optional<size_t> drift_start;
  std::vector<TensorDetail> details;
};

bool outputs_pass(const RunReport& run, const Gate& gate);
/// Its outputs pass, and no finding destroys a part of one.
bool passes(const RunReport& run, const Gate& gate);

struct DeviceReport;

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
  std::shared_ptr<const DeviceReport> device;  // with a vendor's recipe or a real device
  Series series;                               // without points, unless it is a sweep or a loop
};

}  // namespace pdiff
