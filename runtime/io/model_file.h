#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

/// Reads an ONNX file and checks its structure. Weights are mapped on first use, and models that name the same sidecar
/// share one mapping. A linked sidecar may also lie in the folder of one of `companions`, the other models of the job.
Model load_model(const std::string& path, const std::vector<std::string>& companions = {});

/// The same for a model in memory, which can have no sidecar.
Model parse_model(std::string_view bytes);

/// Checks that every sidecar is there and long enough, without reading it.
void check_weights(const Model& model);

}  // namespace pdiff
