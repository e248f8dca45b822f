#include "runtime/inputs/size_formula.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace pdiff {
namespace {

/// Computes in floating point, so that anything unknown or invalid spreads as NaN.
struct Formula {
  std::string_view rest;
  const Sizes& sizes;

  bool take(std::string_view token) {
    while (rest.starts_with(' ')) rest.remove_prefix(1);
    if (!rest.starts_with(token)) return false;
    rest.remove_prefix(token.size());
    return true;
  }

  double sum() {
    double value = product();
    while (true) {
      if (take("+")) {
        value += product();
      } else if (take("-")) {
        value -= product();
      } else {
        return value;
      }
    }
  }

  double product() {
    double value = factor();
    while (true) {
      if (take("*")) {
        value *= factor();
      } else if (take("//") || take("/")) {
        value = std::floor(value / factor());
      } else {
        return value;
      }
    }
  }

  double factor() {
    if (take("(")) {
      const double value = sum();
      return take(")") ? value : NAN;
    }
    const std::string_view word = rest.substr(0, rest.find_first_of("+-*/() "));
    rest.remove_prefix(word.size());
    int64_t number = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    if (error == std::errc() && end == word.data() + word.size()) return static_cast<double>(number);
    const auto known = sizes.find(std::string(word));
    return known != sizes.end() ? static_cast<double>(known->second) : NAN;
  }
};

}  // namespace

std::optional<int64_t> evaluate_size(std::string_view formula, const Sizes& sizes) {
  constexpr size_t kMaxLength = 200;  // which also bounds the recursion
  if (formula.size() > kMaxLength || formula.find_first_of("+-*/") == std::string_view::npos) return std::nullopt;
  Formula parser{formula, sizes};
  const double value = parser.sum();
  if (!parser.rest.empty() || !(value >= 0 && value < 1e15)) return std::nullopt;
  return static_cast<int64_t>(value);
}

}  // namespace pdiff
