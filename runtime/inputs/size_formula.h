#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "runtime/inputs/conform.h"

namespace pdiff {

/// The value of an axis name such as "past + seq" or "2*(height//8)". Nothing if it is no formula over `sizes`.
std::optional<int64_t> evaluate_size(std::string_view formula, const Sizes& sizes);

}  // namespace pdiff
