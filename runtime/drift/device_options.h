#pragma once

#include <string>

namespace pdiff {

/// How a device's raw files differ from what the model declares.
struct FileLayout {
  /// They hold what the edge of the graph rounds to: integer codes, or a narrow float.
  bool quantized = false;
  /// Tensors of rank 4 are NHWC, and those of rank 5 NNHWC.
  bool channels_last = false;
};

struct DeviceOptions {
  /// A folder of files that the device has written.
  std::string outputs;
  /// A command that makes them, once for each sample.
  std::string runner;
  double timeout_seconds = 120;
  FileLayout layout;
  /// Leave out the runs that show what each part of a Pulsar2 recipe gains.
  bool skip_gains = false;

  bool has_device() const { return !outputs.empty() || !runner.empty(); }
};

}  // namespace pdiff
