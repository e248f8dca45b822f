#include "runtime/graph/error.h"

#include <fmt/ranges.h>

namespace pdiff {

void throw_error(fmt::string_view format, fmt::format_args args) { throw Error(fmt::vformat(format, args)); }

std::string to_string(Listed list) { return fmt::format("[{}]", fmt::join(list.values, ", ")); }

}  // namespace pdiff

fmt::format_context::iterator fmt::formatter<pdiff::Listed>::format(pdiff::Listed list,
                                                                    fmt::format_context& context) const {
  return fmt::format_to(context.out(), "{}", pdiff::to_string(list));
}
