#pragma once

#include <cstdint>
#include <string>

#include "runtime/graph/graph.h"
#include "runtime/passes/report.h"

namespace pdiff {

/// Replaces each Sin and Cos of positions by a float32 table for the positions from 0 to `rows` - 1, and removes the
/// nodes that formed its angle. Reads no weight but the frequencies. Throws if a site cannot be proved or there is
/// none.
Model bake_rope(Model model, int64_t rows, PassReport& report, const std::string& dot_folder = {});

}  // namespace pdiff
