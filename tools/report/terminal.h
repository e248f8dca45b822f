#pragma once

#include <string>

#include "tools/report/text.h"

namespace pdiff {

struct Benchmark;
struct Comparison;
struct Inspection;
struct Invocation;
struct RunResult;

/// One screen: the verdict, each run's drift and time, the findings, the worst layers, what was assumed.
std::string to_text(const Comparison& comparison, const Invocation& invocation, TextStyle style);
std::string to_text(const RunResult& result, TextStyle style);
std::string to_text(const Benchmark& benchmark, TextStyle style);
std::string to_text(const Inspection& inspection, TextStyle style);

/// "avx2, 2 threads".
std::string describe_machine();

}  // namespace pdiff
