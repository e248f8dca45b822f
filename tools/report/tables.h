#pragma once

#include <string>

#include "runtime/drift/comparison.h"
#include "tools/report/text.h"

// The tables that the terminal, HTML and Markdown reports share.
namespace pdiff {

/// Each run's time and its worst outputs.
Table runs_table(const Comparison& comparison, size_t most_outputs);

/// The worst tensors, with those of one family folded into one row.
Table worst_layers_table(const RunReport& run, const Gate& gate, size_t most);

/// The same for tensors whose layers differ only in their numbers.
std::string family_of(const TensorDrift& tensor);

}  // namespace pdiff
