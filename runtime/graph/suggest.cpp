#include "runtime/graph/suggest.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace pdiff {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::ranges::iota(row, 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({diagonal + (letter != b[j - 1]), row[j] + 1, row[j - 1] + 1});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string nearest_name(std::string_view name, const std::vector<std::string>& candidates) {
  constexpr size_t kMaxCompared = 256;  // the distance takes quadratic time
  const std::string wanted = lower_case(name.substr(0, kMaxCompared));
  std::string nearest;
  size_t least = SIZE_MAX;
  for (const std::string& candidate : candidates) {
    const std::string known = lower_case(std::string_view(candidate).substr(0, kMaxCompared));
    const size_t distance = edit_distance(wanted, known);
    const size_t shorter = std::min(wanted.size(), known.size());
    const bool is_part = shorter >= 3 && distance == std::max(wanted.size(), known.size()) - shorter;
    if (distance < least && (is_part || distance <= (shorter + 2) / 3)) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

std::string suggest(std::string_view name, const std::vector<std::string>& candidates) {
  if (const std::string nearest = nearest_name(name, candidates); !nearest.empty()) {
    return fmt::format("; did you mean '{}'?", nearest);
  }
  if (candidates.empty()) return "";
  return fmt::format("; there {} {}", candidates.size() == 1 ? "is only" : "are", quoted_list(candidates));
}

std::string quoted_list(const std::vector<std::string>& names) {
  constexpr size_t kMaxListed = 8;
  std::string list;
  for (size_t i = 0; i < std::min(names.size(), kMaxListed); ++i) {
    list += fmt::format("{}'{}'", i == 0 ? "" : i + 1 == names.size() ? " and " : ", ", names[i]);
  }
  if (names.size() > kMaxListed) list += fmt::format(" and {} more", names.size() - kMaxListed);
  return list;
}

}  // namespace pdiff
