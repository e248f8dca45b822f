#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

struct ValueRange {
  double low = 0;
  double high = 0;
};

/// Where inputs come from. Without a path they are generated.
struct InputOptions {
  std::string path;
  std::map<std::string, int64_t> dims;
  std::map<std::string, double> values;
  std::map<std::string, ValueRange> ranges;
  uint64_t seed = 0;
  std::optional<int64_t> samples;  // how many to generate, or the most to read
};

/// One tensor for each of a graph's inputs, in their order.
struct Sample {
  std::string name;
  std::vector<Tensor> inputs;
};

/// Samples are made on request, so memory does not grow with their number.
struct Samples {
  int64_t count = 0;
  std::function<Sample(int64_t index)> get;
  bool generated = false;
  std::map<std::string, int64_t> dims;  // the sizes that generated inputs got
  /// One line for each choice that we made for the user, and for each value that they should supply.
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;
};

/// Inputs for the first model that also suit the others. They have its declared types, but narrow floats are float32.
Samples open_samples(const std::vector<const Model*>& models, const InputOptions& options);

/// The same data as inputs of another model, whose inputs may differ in name, order or type where that is unambiguous.
std::vector<Tensor> adapt_inputs(const Sample& sample, const Model& from, const Model& to);

}  // namespace pdiff
