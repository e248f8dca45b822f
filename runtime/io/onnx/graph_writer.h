#pragma once

#include <vector>

#include "runtime/io/onnx/source.h"

namespace pdiff {

/// A dense tensor of the output. An untouched weight is copied as its file had it; a new one still lacks its data.
struct WeightSlot {
  Weight weight;
  onnx::TensorProto* proto;
  bool is_new;
};

/// Fills `proto`, and raises its IR version as far as the opsets and types need.
std::vector<WeightSlot> write_model(const Model& model, onnx::ModelProto& proto);

/// Removes the values, wherever they lie, and frees their memory.
void clear_data(onnx::TensorProto& proto);

}  // namespace pdiff
