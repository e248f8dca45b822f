#pragma once

#include "runtime/precision/policy.h"

namespace pdiff {

/// The model with the policy's roundings as nodes. Every tensor keeps its name, which now stands for its rounded value,
/// and inputs keep their order.
Model emulate(const Model& model, const Policy& policy);

/// The width of the narrowest format that a model's floats pass through as written, weights included: 32 if none.
int narrowest_bits(const Model& model);

}  // namespace pdiff
