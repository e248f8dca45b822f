#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/precision/policy.h"

namespace pdiff {

/// How a policy holds one tensor.
struct TensorFormat {
  NumberFormat format;
  /// For a format with one scale: value = scale * (code - zero_point), chosen to cover `low` to `high`.
  float scale = 0;
  int32_t zero_point = 0;
  float low = 0;
  float high = 0;
  /// Where the executor counts what its roundings clip and flush; see Executor::losses.
  std::vector<std::string> losses_at;
};

using TensorFormats = std::map<std::string, TensorFormat, std::less<>>;

struct Emulation {
  /// Every tensor keeps its name, which now stands for its rounded value, and inputs keep their order. Formats with
  /// scales are standard Q/DQ nodes.
  Model model;
  /// By name, for the main graph. A tensor that stays exact is absent, and one with several has its narrowest.
  TensorFormats formats;
  std::vector<std::string> warnings;
};

/// The model with the policy's roundings as nodes. Weights are read once for their scales, and quantized as it runs.
Emulation plan_emulation(const Model& model, const Policy& policy);
Model emulate(const Model& model, const Policy& policy);

/// The width of the narrowest format that a model's floats pass through as written, weights included: 32 if none.
int narrowest_bits(const Model& model);

}  // namespace pdiff
