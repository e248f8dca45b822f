#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pdiff {

/// The candidate that `name` is likeliest a slip for, or an empty string if none is close.
std::string nearest_name(std::string_view name, const std::vector<std::string>& candidates);

/// The end of a message about an unknown name: "; did you mean 'x'?", or else a short list of what there is.
std::string suggest(std::string_view name, const std::vector<std::string>& candidates);

/// "'a', 'b' and 'c'", cut short if there are many.
std::string quoted_list(const std::vector<std::string>& names);

std::string lower_case(std::string_view text);

}  // namespace pdiff
