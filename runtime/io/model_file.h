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

struct SaveOptions {
  /// Copy a sidecar of any size into another folder, and never link to it.
  bool copy_sidecars = false;
};

struct SavedModel {
  std::vector<std::string> sidecars;  // the paths of the files that belong with the model
  std::vector<std::string> warnings;
};

/// Writes the model whole or not at all, with the names, metadata and unknown fields of all that has an origin.
/// It replaces no loaded model and no sidecar. Untouched external weights are not read: the output refers to their
/// sidecar, which `SidecarOutput::bring` puts beside it. New weights go into a sidecar of their own, one at a time,
/// where they replace external ones or the file would be too large.
/// Every node must be valid at the version that `model.opsets` gives its domain.
SavedModel save_model(const Model& model, const std::string& path, const SaveOptions& options = {});

/// The model with all its weights inside, which must stay below 2 GiB.
std::string serialize_model(const Model& model);

}  // namespace pdiff
