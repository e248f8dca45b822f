#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>

namespace pdiff {

/// Trouble with what the user gave us. The message is one line that names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
#if FMT_VERSION >= 100000
  throw_error(format.get(), fmt::make_format_args(args...));
#else
  throw_error(format, fmt::make_format_args(args...));
#endif
}

template <class... Args>
void require(bool condition, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!condition) fail(format, args...);
}

/// Formats as "[2, 3]", and only once a message is really made.
struct Listed {
  std::span<const int64_t> values;
};

std::string to_string(Listed list);

}  // namespace pdiff

template <>
struct fmt::formatter<pdiff::Listed> {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  fmt::format_context::iterator format(pdiff::Listed list, fmt::format_context& context) const;
};
