#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/exec/executor.h"
#include "runtime/exec/step.h"
#include "runtime/ops/core/op.h"

namespace pdiff {

struct NamedValue {
  const std::string* name;
  TypedValue value;
};

/// A tensor that one stage hands to the next.
struct Carried {
  const std::string* name;
  Tensor tensor;
  DType declared;
};

/// The plan for a stretch of nodes whose shapes are known beforehand. Most graphs are one stage; another begins at each
/// node whose shape or branch depends on computed values.
struct Stage {
  /// What follows a step: the tensors that it completes for a watcher, and the buffers that are then dead.
  struct Aftermath {
    std::vector<NamedValue> watched;
    std::vector<ValueId> released;
  };

  Program program;
  size_t first_node = 0;
  size_t end_node = 0;
  bool is_last = false;
  std::vector<ValueId> inputs;      // the graph's, in the first stage
  std::vector<ValueId> constants;   // the known buffers that it needs
  std::vector<NamedValue> results;  // the graph's outputs in the last stage, else what later nodes read
  std::vector<Step> steps;
  std::vector<Aftermath> aftermaths;  // one before the first step, then one for each
};

class StagePlanner {
 public:
  StagePlanner(const Graph& graph, const ExecutorOptions& options) : graph_(graph), options_(options) {}

  std::unique_ptr<Stage> plan_first(const std::vector<Tensor>& inputs);
  std::unique_ptr<Stage> plan_next(const Stage& previous, const std::vector<Carried>& carried);

 private:
  class Builder;

  /// Who reads and makes each tensor. Only graphs of several stages need it.
  struct Dataflow {
    std::unordered_map<std::string, size_t> last_reader;
    /// Nodes that depend on nothing but stored tensors are lowered again by each stage that needs them, so that
    /// weights are never carried in decoded form.
    std::unordered_map<std::string_view, size_t> static_producer;
  };

  const Dataflow& dataflow();

  const Graph& graph_;
  const ExecutorOptions& options_;
  std::optional<Dataflow> dataflow_;
};

}  // namespace pdiff
