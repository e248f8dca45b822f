#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/drift/comparison.h"
#include "runtime/drift/single_run.h"

namespace pdiff {

struct ExportOptions {
  /// Without a precision it is U16. For a folder of graphs, a path of samples has an entry named after each graph.
  RunOptions run;
  bool clamp_mask = false;
};

struct ExportedGraph {
  std::string source;
  std::string folder;  // holds model.onnx, config.json and calibration/
  std::map<std::string, Shape> inputs;
  int64_t nodes_before = 0;
  int64_t nodes_after = 0;
  std::vector<std::string> float_layers;
  int64_t samples = 0;
  /// The written graph under the written config, against the source.
  std::vector<TensorDrift> outputs;
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;
};

/// Writes what `pulsar2 build` needs for one ONNX file into `folder`, or for each file of a folder into a subfolder.
std::vector<ExportedGraph> export_pulsar2(const std::string& source, const std::string& folder,
                                          const ExportOptions& options);

}  // namespace pdiff
