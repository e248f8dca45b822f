#pragma once

#include <string>
#include <utility>

#include "runtime/passes/core/network.h"

namespace pdiff::passes {

/// Writes a graph's stages as numbered Graphviz files. Without a folder it writes nothing.
class DotDump {
 public:
  explicit DotDump(std::string folder) : folder_(std::move(folder)) {}

  void write(const Network& network, const std::string& stage);

 private:
  std::string folder_;
  int count_ = 0;
};

}  // namespace pdiff::passes
