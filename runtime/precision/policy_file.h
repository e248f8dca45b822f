#pragma once

#include <string>

#include "runtime/precision/policy.h"

// The JSON forms of policies and ranges. Both carry a format version. Errors name the file and the key.
namespace pdiff {

Policy load_policy(const std::string& path);
/// What `load_policy` reads back as the same policy.
std::string policy_to_json(const Policy& policy);

Ranges load_ranges(const std::string& path);
std::string ranges_to_json(const Ranges& ranges);

}  // namespace pdiff
