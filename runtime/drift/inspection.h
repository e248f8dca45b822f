#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/precision/vendors/edge_quantization.h"

namespace pdiff {

/// What a model holds, found without running it or reading its weights.
struct Inspection {
  std::string model;
  std::map<std::string, int, std::less<>> opsets;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::map<std::string, int64_t> operators;     // how many nodes of each
  std::map<std::string, int64_t> weight_bytes;  // by element type
  std::vector<std::string> unsupported;
  std::map<std::string, EdgeQuantization> quantization;  // of inputs and outputs
};

Inspection inspect(const Model& model);

}  // namespace pdiff
