#include "runtime/passes/core/size.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "runtime/graph/error.h"

namespace pdiff::passes {
namespace {

constexpr size_t kMaxTerms = 32;

int64_t checked_sum(int64_t a, int64_t b) {
  require(!__builtin_add_overflow(a, b, &a), "a size overflows");
  return a;
}

int64_t checked_product(int64_t a, int64_t b) {
  require(!__builtin_mul_overflow(a, b, &a), "a size overflows");
  return a;
}

}  // namespace

bool Size::never_negative() const {
  return constant_ >= 0 && std::ranges::all_of(terms_, [](const Term& term) { return term.factor > 0; });
}

std::vector<Size::Term> Size::all_terms() const {
  std::vector<Term> terms = terms_;
  if (constant_ != 0) terms.push_back({.factor = constant_});
  return terms;
}

Size Size::sum_of(std::vector<Term> terms) {
  std::ranges::sort(terms);
  Size sum;
  for (const Term& term : terms) {
    if (term.symbols[0] == 0) {
      sum.constant_ = checked_sum(sum.constant_, term.factor);
    } else if (!sum.terms_.empty() && sum.terms_.back().symbols == term.symbols) {
      sum.terms_.back().factor = checked_sum(sum.terms_.back().factor, term.factor);
    } else {
      sum.terms_.push_back(term);
    }
  }
  std::erase_if(sum.terms_, [](const Term& term) { return term.factor == 0; });
  require(sum.terms_.size() <= kMaxTerms, "a size has too many terms");
  return sum;
}

Size Size::operator+(const Size& other) const {
  if (is_fixed() && other.is_fixed()) return checked_sum(constant_, other.constant_);
  std::vector<Term> terms = all_terms();
  for (const Term& term : other.all_terms()) terms.push_back(term);
  return sum_of(std::move(terms));
}

Size Size::operator*(const Size& other) const {
  if (is_fixed() && other.is_fixed()) return checked_product(constant_, other.constant_);
  std::vector<Term> terms;
  for (const Term& right : other.all_terms()) {
    for (Term term : all_terms()) {
      term.factor = checked_product(term.factor, right.factor);
      for (const int32_t symbol : right.symbols) {
        if (symbol == 0) break;
        require(term.symbols.back() == 0, "a size has too many factors");
        term.symbols.back() = symbol;
        std::sort(term.symbols.rbegin(), term.symbols.rend());
      }
      terms.push_back(term);
    }
  }
  return sum_of(std::move(terms));
}

/// Long division. Terms sort in an order that multiplication keeps, so the last of each leads.
std::optional<Size> Size::divided_exactly(const Size& divisor) const {
  if (divisor == 0) return std::nullopt;
  const auto leading = [](const Size& size) {
    return size.is_fixed() ? Term{.factor = size.constant_} : size.terms_.back();
  };
  const Term lead = leading(divisor);
  if (lead.factor < 0) return std::nullopt;
  Size quotient;
  for (Size rest = *this; rest != 0;) {
    Term term = leading(rest);
    if (term.factor % lead.factor != 0) return std::nullopt;
    term.factor /= lead.factor;
    for (const int32_t symbol : lead.symbols) {
      if (symbol == 0) break;
      const auto found = std::ranges::find(term.symbols, symbol);
      if (found == term.symbols.end()) return std::nullopt;
      std::copy(found + 1, term.symbols.end(), found);
      term.symbols.back() = 0;
    }
    const Size step = sum_of({term});
    quotient = quotient + step;
    rest = rest - step * divisor;
  }
  return quotient;
}

Size product_of(const Sizes& sizes) {
  Size product = 1;
  for (const Size& size : sizes) product = product * size;
  return product;
}

std::optional<std::vector<int64_t>> fixed_values(const Sizes& sizes) {
  std::vector<int64_t> values;
  values.reserve(sizes.size());
  for (const Size& size : sizes) {
    if (!size.is_fixed()) return std::nullopt;
    values.push_back(size.value());
  }
  return values;
}

Size Symbols::unknown() { return Size::sum_of({{.symbols = {++count_}, .factor = 1}}); }

Size Symbols::named(const std::string& name) {
  const auto [entry, added] = by_name_.try_emplace(name);
  if (added) entry->second = unknown();
  return entry->second;
}

Size Symbols::symbol_for(const Expression& expression) {
  const auto [entry, added] = by_expression_.try_emplace(expression);
  if (added) {
    entry->second = unknown();
    expressions_.emplace(entry->second, expression);
  }
  return entry->second;
}

const Sizes* Symbols::operands_of(const Size& size, Operation operation) const {
  const auto found = expressions_.find(size);
  return found != expressions_.end() && found->second.first == operation ? &found->second.second : nullptr;
}

Size Symbols::quotient(const Size& dividend, const Size& divisor) {
  require(divisor != 0, "a size is divided by zero");
  if (divisor.is_fixed() && divisor.value() > 0) {
    const int64_t remainder = dividend.constant_ % divisor.value();
    const Size rounded = dividend - (remainder < 0 ? remainder + divisor.value() : remainder);
    if (const auto exact = rounded.divided_exactly(divisor)) return *exact;
  } else if (const auto exact = dividend.divided_exactly(divisor)) {
    return *exact;
  }
  return symbol_for({Operation::quotient, {dividend, divisor}});
}

Size Symbols::smaller(const Size& a, const Size& b) {
  // Exporters write "to the end" as one of these.
  const auto endless = [](const Size& size) {
    return size.is_fixed() && (size.value() >= int64_t{1} << 48 || size.value() == std::numeric_limits<int32_t>::max());
  };
  if (a.is_fixed() && b.is_fixed()) return std::min(a.value(), b.value());
  if (endless(b) || a == 0) return a;
  if (endless(a) || b == 0 || (a - b).never_negative()) return b;
  if ((b - a).never_negative()) return a;
  return symbol_for({Operation::smaller, {std::min(a, b), std::max(a, b)}});
}

Size Symbols::broadcast(const Size& a, const Size& b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.is_fixed()) return b;
  if (a.is_fixed()) return a;
  // A table of several rows that is sliced to n rows has one row only if n is 1.
  const auto is_capped = [&](const Size& capped, const Size& wanted) {
    const Sizes* operands = operands_of(capped, Operation::smaller);
    return operands != nullptr && std::ranges::count(*operands, wanted) == 1 &&
           std::ranges::any_of(*operands, [](const Size& cap) { return cap.is_fixed() && cap.value() > 1; });
  };
  if (is_capped(b, a)) return a;
  if (is_capped(a, b)) return b;
  Sizes all;
  for (const Size& size : {a, b}) {
    const Sizes* operands = operands_of(size, Operation::broadcast);
    for (const Size& operand : operands != nullptr ? *operands : Sizes{size}) all.push_back(operand);
  }
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all.size() > kMaxTerms ? unknown() : symbol_for({Operation::broadcast, std::move(all)});
}

}  // namespace pdiff::passes
