#pragma once

#include "runtime/passes/core/network.h"

namespace pdiff::passes {

/// Whether each row provably has the same value in both places of every pair: neighbours if `interleaved`, otherwise
/// half a row apart. The last axis must be fixed and even.
bool has_equal_pairs(Wire* table, bool interleaved);

}  // namespace pdiff::passes
