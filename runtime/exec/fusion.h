#pragma once

#include <vector>

#include "runtime/exec/step.h"

namespace pdiff {

/// What the world outside the program wants of a buffer.
enum class Demand : uint8_t { none, in_parts, whole };

/// The steps that make the demanded buffers, in running order. Fusion decides only where values are kept: every
/// instruction still runs, on the same operands, so no bit changes.
std::vector<Step> plan_steps(const Program& program, const std::vector<Demand>& demands, bool fuse);

}  // namespace pdiff
