#pragma once

#include <optional>

#include "runtime/drift/comparison.h"
#include "runtime/graph/graph.h"

namespace pdiff::diagnosis {

/// See RunReport::drift_start. A small or near-zero tensor may be far off without consequence, so a tensor counts only
/// if every compared tensor on some path from it to such an output is beyond the gate too.
std::optional<size_t> find_drift_start(const Graph& reference, const RunReport& run, const Gate& gate);

}  // namespace pdiff::diagnosis
