#pragma once

#include <string>

namespace pdiff {

struct Comparison;
struct Invocation;

/// A summary in GitHub's Markdown, short enough for a comment on a pull request.
std::string to_markdown(const Comparison& comparison, const Invocation& invocation);

}  // namespace pdiff
