#pragma once

#include "runtime/graph/graph.h"

namespace pdiff {

struct NarrowTypeOptions {
  /// Operators compute in the narrow type where this opset lets them; 0 puts Casts around them all.
  int newest_opset = 0;
  bool keep_io_types = false;
};

/// Replaces an emulated graph's rounding nodes by declared types and Casts, which give the same bits. Returns the opset
/// that the result needs.
int declare_narrow_types(Graph& graph, const NarrowTypeOptions& options);

}  // namespace pdiff
