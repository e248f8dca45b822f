#pragma once

#include <map>
#include <optional>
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
  /// Where the executor counts what this rounding clips and flushes; see Executor::losses.
  std::string losses_at;
};

struct Emulation {
  /// Every tensor keeps its name, which now stands for its rounded value, and inputs keep their order. Formats with
  /// scales are standard Q/DQ nodes.
  Model model;
  /// By name, for the main graph. A tensor that stays exact is absent.
  std::map<std::string, TensorFormat, std::less<>> formats;
  std::vector<std::string> warnings;
};

/// The model with the policy's roundings as nodes. It reads no weight before it runs, except to smooth it.
Emulation plan_emulation(const Model& model, const Policy& policy);
Model emulate(const Model& model, const Policy& policy);

/// The width of the narrowest format that a model's floats pass through as written, weights included: 32 if none.
int narrowest_bits(const Model& model);

}  // namespace pdiff
