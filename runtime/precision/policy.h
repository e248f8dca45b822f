#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

/// The rounding to emulate on top of what a file declares.
struct Policy {
  /// The type that every float is rounded to. Float32 leaves the model as written.
  DType activations = DType::f32;
  /// Selectors of the nodes that stay in float32.
  std::vector<std::string> keep_fp32;
  bool keep_casts = false;

  bool emulates() const { return activations != DType::f32; }
  /// As `--precision` spells it.
  std::string name() const;
};

/// A policy as the user asks for it.
struct PolicyOptions {
  std::optional<std::string> precision;
  std::vector<std::string> keep_fp32;
  bool keep_casts = false;
};

/// Throws for an unknown precision, and for a selector that matches no node of any of the models.
Policy resolve_policy(const PolicyOptions& options, std::string_view default_precision,
                      const std::vector<const Model*>& models);

}  // namespace pdiff
