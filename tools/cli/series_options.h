#pragma once

#include <optional>

#include "runtime/drift/series/steps.h"
#include "runtime/drift/series/sweep.h"
#include "tools/cli/command_line.h"

namespace pdiff::cli {

struct SeriesOptions {
  std::optional<SweepOptions> sweep;
  StepOptions loop;
};

/// --sweep, and --steps with its companions.
void add_series_options(Command& command, SeriesOptions& options);

/// A sweep, a loop or a plain comparison.
Comparison compare_as_asked(const Model& reference, const Model* candidate, const CompareOptions& options,
                            const SeriesOptions& series);

}  // namespace pdiff::cli
