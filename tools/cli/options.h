#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "runtime/drift/device_options.h"
#include "runtime/inputs/samples.h"
#include "runtime/precision/policy.h"
#include "tools/cli/command_line.h"

// The options that several commands share.
namespace pdiff::cli {

int64_t parse_integer(const std::string& text, int64_t least, int64_t most = INT64_MAX);
double parse_number(const std::string& text);
/// Splits at commas.
std::vector<std::string> parse_list(const std::string& text);
/// Splits NAME=VALUE at its last '='.
std::pair<std::string, std::string> parse_assignment(const std::string& text);

void add_policy_options(Command& command, PolicyOptions& options);
void add_input_options(Command& command, InputOptions& options);
void add_device_options(Command& command, DeviceOptions& options);
/// These take effect as they are parsed.
void add_machine_options(Command& command);

}  // namespace pdiff::cli
