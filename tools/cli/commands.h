#pragma once

#include "tools/cli/command_line.h"

namespace pdiff::cli {

// As for diff(1).
inline constexpr int kWithinGate = 0;
inline constexpr int kBeyondGate = 1;
inline constexpr int kTrouble = 2;

/// All of those below.
void add_commands(Command& root);

void add_compare(Command& root);
void add_run(Command& root);
void add_bench(Command& root);
void add_inspect(Command& root);
void add_search(Command& root);
void add_bake_rope(Command& root);
void add_optimize(Command& root);
void add_export_pulsar2(Command& root);
void add_write_inputs(Command& root);
void add_convert(Command& root);

}  // namespace pdiff::cli
