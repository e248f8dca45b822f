#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/precision/policy.h"

namespace pdiff {

/// The tensors that a MatMul or Gemm multiplies by a matrix of weights, with the size of their last axis.
std::map<std::string, int64_t> smoothable_tensors(const Graph& graph);

/// The model with the policy's smoothing as Mul nodes, from the channel maxima in its ranges. The policy loses its
/// smoothing and keeps those nodes in float32, as a compiler merges each into the node before it.
Model smooth(const Model& model, Policy& policy);

}  // namespace pdiff
