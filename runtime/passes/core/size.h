#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace pdiff::passes {

/// An integer polynomial in symbols that are never negative, such as 2 * L + 64. Two equal Sizes are the same number
/// in every run. Arithmetic throws an Error where it overflows or the polynomial grows too long.
class Size {
 public:
  Size(int64_t constant = 0) : constant_(constant) {}

  bool is_fixed() const { return terms_.empty(); }
  /// Of a fixed size.
  int64_t value() const { return constant_; }
  bool never_negative() const;
  bool always_positive() const { return constant_ > 0 && never_negative(); }

  Size operator+(const Size& other) const;
  Size operator-(const Size& other) const { return *this + other * -1; }
  Size operator*(const Size& other) const;
  /// If it leaves no remainder whatever the symbols are.
  std::optional<Size> divided_exactly(const Size& divisor) const;

  bool operator==(const Size&) const = default;
  std::strong_ordering operator<=>(const Size&) const = default;  // NOLINT(modernize-use-nullptr)

 private:
  friend class Symbols;

  struct Term {
    std::array<int32_t, 6> symbols{};  // descending, and then zeros
    int64_t factor = 0;

    std::strong_ordering operator<=>(const Term&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  static Size sum_of(std::vector<Term> terms);
  std::vector<Term> all_terms() const;

  int64_t constant_;
  std::vector<Term> terms_;  // sorted
};

using Sizes = std::vector<Size>;

Size product_of(const Sizes& sizes);
/// If all are fixed.
std::optional<std::vector<int64_t>> fixed_values(const Sizes& sizes);

/// Makes symbols. What no polynomial expresses gets one, and the same expression always gets the same.
class Symbols {
 public:
  Size unknown();
  Size named(const std::string& name);
  /// Rounded down. Neither may be negative.
  Size quotient(const Size& dividend, const Size& divisor);
  /// Neither may be negative.
  Size smaller(const Size& a, const Size& b);
  /// The size that two axes broadcast to, given that they do.
  Size broadcast(const Size& a, const Size& b);

 private:
  enum class Operation { quotient, smaller, broadcast };
  using Expression = std::pair<Operation, Sizes>;

  Size symbol_for(const Expression& expression);
  const Sizes* operands_of(const Size& size, Operation operation) const;

  int32_t count_ = 0;
  std::map<std::string, Size> by_name_;
  std::map<Expression, Size> by_expression_;
  std::map<Size, Expression> expressions_;
};

}  // namespace pdiff::passes
