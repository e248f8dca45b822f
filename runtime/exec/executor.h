#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

enum class Watch { never, between_kernels, always };

struct ExecutorOptions {
  /// Off, every primitive runs by itself. The bits are the same, as they are whatever is watched.
  bool fuse = true;
  bool count_losses = false;
  /// Asked while planning, about each float tensor that a node makes.
  std::function<Watch(const std::string& tensor)> watch;
};

/// Consecutive elements of a watched tensor. A tensor's pieces arrive in order.
struct Piece {
  const std::string* name = nullptr;  // the graph's own string
  Shape shape;                        // of the whole tensor
  int64_t offset = 0;
  Tensor values;  // float32 or float64, of rank 1
};

struct OperatorTime {
  int64_t kernels = 0;
  double seconds = 0;
};

/// Throws one error that lists every operator of the model that cannot run.
void require_supported(const Model& model);

/// Runs a graph, a kernel at a time. It plans for the shapes that it is given, and keeps the plan while they stay.
/// The model must outlive it. Errors name the file and the node.
class Executor {
 public:
  explicit Executor(const Model& model, ExecutorOptions options = {});
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  /// The graph's outputs for its inputs, both in order. Narrow floats come back as float32.
  std::vector<Tensor> run(std::vector<Tensor> inputs);

  void start(std::vector<Tensor> inputs);
  bool finished() const;
  /// Runs one kernel, or a part of one, and returns what that made of the watched tensors.
  std::vector<Piece> advance();
  std::vector<Tensor> take_outputs();

  /// How many stretches of the graph this run has planned. It passes 1 only where shapes depend on computed values.
  int stages_planned() const;
  /// Whether this run shows the tensor; unknown until its node is planned.
  std::optional<bool> watches(std::string_view tensor) const;
  /// The share of the graph that has run, from 0 to 1.
  double progress() const;

  // Of the latest run. Times leave out the first planning, and whatever the caller does between calls.
  double seconds() const;
  const std::map<std::string, OperatorTime>& profile() const;
  /// By the first output of the node that rounded, or by input name. Only roundings that lost something appear.
  const std::map<std::string, kernels::LossCounts, std::less<>>& losses() const;
  /// How many values went through the roundings of an entry of `losses`.
  int64_t rounded_size(const std::string& entry) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace pdiff
