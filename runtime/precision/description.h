#pragma once

#include <string>
#include <vector>

#include "runtime/precision/policy.h"

namespace pdiff {

/// What a report should say about the policy: its formats, rounding points and sums.
std::vector<std::string> describe(const Policy& policy);

/// The settings of a vendor's config that the emulation lacks, if any.
std::vector<std::string> warnings_about(const Policy& policy);

}  // namespace pdiff
