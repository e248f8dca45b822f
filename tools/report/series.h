#pragma once

#include <optional>
#include <string>

#include "runtime/drift/comparison.h"
#include "tools/report/json_parts.h"
#include "tools/report/text.h"

// The part of a comparison's report that a sweep or a loop adds. Each does nothing for a plain comparison.
namespace pdiff {

/// " at L=1024" or " in step 8".
std::string detailed_point(const Series& series);

std::optional<Table> series_table(const Comparison& comparison);
/// As "sweep" or "steps".
void add_series(Json& report, const Comparison& comparison);

}  // namespace pdiff
