#pragma once

#include <string>

namespace pdiff {

struct Benchmark;
struct Comparison;
struct Inspection;
struct Invocation;

/// Each report carries this as "format_version". Keys are added without raising it.
inline constexpr int kReportFormatVersion = 1;

std::string to_json(const Comparison& comparison, const Invocation& invocation);
std::string to_json(const Benchmark& benchmark);
std::string to_json(const Inspection& inspection);

}  // namespace pdiff
