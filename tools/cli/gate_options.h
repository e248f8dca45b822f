#pragma once

#include <string>

#include "runtime/drift/comparison.h"
#include "tools/cli/command_line.h"
#include "tools/report/remedy.h"

// What the commands that judge a model share.
namespace pdiff::cli {

/// The group "Gate".
void add_gate_options(Command& command, Gate& gate);

/// The options that a pasted command must repeat.
Invocation invocation_of(const Command& command, const std::string& reference);

}  // namespace pdiff::cli
