#pragma once

#include <string>

namespace pdiff {

struct Comparison;
struct Invocation;

/// One page that needs no other file. The comparison should have details.
std::string to_html(const Comparison& comparison, const Invocation& invocation);

}  // namespace pdiff
