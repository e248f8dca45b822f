#include "kernels/scalar_math.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

// Taylor series after range reduction. From <cmath> come only operations whose results IEEE 754 fixes.
namespace pdiff::kernels::scalar {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// The unevaluated sum of two doubles, good for about 100 bits.
struct Wide {
  double high = 0;
  double low = 0;
};

constexpr Wide kLn2{0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
constexpr Wide kLog10E{0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57};
constexpr Wide kHalfPi{0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54};
constexpr Wide kTwoThirds{0x1.5555555555555p-1, 0x1.5555555555555p-55};

Wide exact_sum(double a, double b) {
  const double sum = a + b, b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

Wide operator+(Wide a, Wide b) {
  const Wide sum = exact_sum(a.high, b.high);
  return exact_sum(sum.high, sum.low + (a.low + b.low));
}

Wide operator*(Wide a, Wide b) {
  const double product = a.high * b.high;
  return exact_sum(product, std::fma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high));
}

constexpr double inverse_factorial(int n) {
  double factorial = 1;
  for (int i = 2; i <= n; ++i) factorial *= i;
  return 1 / factorial;
}

/// The sum of coefficient(i) x^i over i < terms.
template <int terms, class Coefficient>
double series(double x, Coefficient /*coefficient*/) {
  static constexpr auto kCoefficients = [] {
    std::array<double, terms> table{};
    for (int i = 0; i < terms; ++i) table[i] = Coefficient{}(i);
    return table;
  }();
  double sum = 0;
  for (int i = terms - 1; i >= 0; --i) sum = sum * x + kCoefficients[i];
  return sum;
}

/// e^x = 2^exponent (1 + excess)
struct Exponential {
  int exponent = 0;
  Wide excess;

  double value() const { return std::ldexp((Wide{1} + excess).high, exponent); }
};

Exponential exponential(Wide x) {
  const double exponent = std::rint(x.high * std::numbers::log2e);
  const Wide r = x + Wide{-exponent} * kLn2;
  const Wide square = r * r;
  const double rest = square.high * r.high * series<13>(r.high, [](int i) { return inverse_factorial(i + 3); });
  return {static_cast<int>(exponent), r + Wide{square.high / 2, square.low / 2 + rest}};
}

constexpr double kExpLimit = 750;  // beyond it, e^x is 0 or infinite

/// For finite x > 0: x = 2^exponent m, and log(m) = 2 atanh(s) with s = (m - 1) / (m + 1).
Wide logarithm(double x) {
  int exponent = 0;
  double m = std::frexp(x, &exponent);
  if (m < std::numbers::sqrt2 / 2) {
    m *= 2;
    --exponent;
  }
  const Wide divisor = exact_sum(m, 1);
  const double quotient = (m - 1) / divisor.high;
  const Wide s{quotient, (std::fma(-quotient, divisor.high, m - 1) - quotient * divisor.low) / divisor.high};
  const Wide square = s * s;
  const double rest = square.high * series<11>(square.high, [](int i) { return 2.0 / (2 * i + 5); });
  return Wide{static_cast<double>(exponent)} * kLn2 + s * (Wide{2} + square * (kTwoThirds + Wide{rest}));
}

bool has_finite_log(double x) { return x > 0 && x < kInfinity; }
double nonfinite_log(double x) { return x == 0 ? -kInfinity : x > 0 ? x : kNan; }

/// An angle as whole quarter turns and a rest within pi / 4.
struct Angle {
  int quarters = 0;
  Wide rest;
};

/// 64 bits of 2 / pi, from the one worth 2^-(first + 1).
uint64_t two_over_pi_bits(int first) {
  static constexpr uint64_t kWords[] = {0,
                                        0xa2f9836e4e441529,
                                        0xfc2757d1f534ddc0,
                                        0xdb6295993c439041,
                                        0xfe5163abdebbc561,
                                        0xb7246e3a424dd2e0,
                                        0x06492eea09d1921c,
                                        0xfe1deb1cb129a73e,
                                        0xe88235f52ebb4484,
                                        0xe99c7026b45f7e41,
                                        0x3991d639835339f4,
                                        0x9c845f8bbdf9283b,
                                        0x1ff897ffde05980f,
                                        0xef2f118b5a0a6d1f,
                                        0x6d367ecf27cb09b7,
                                        0x4f463f669e5fea2d,
                                        0x7527bac7ebe5f17b,
                                        0x3d0739f78a5292ea,
                                        0x6bfb5fb11f8d5d08,
                                        0x56033046fc7b6bab,
                                        0xf0cfbc209af4361d};
  const int word = (first + 64) / 64, shift = (first + 64) % 64;
  return shift == 0 ? kWords[word] : kWords[word] << shift | kWords[word + 1] >> (64 - shift);
}

/// Payne and Hanek's reduction of a finite x >= 0: the bits of 2 / pi that make whole turns are skipped.
Angle reduce_angle(double x) {
  if (x <= kHalfPi.high / 2) return {0, {x}};
  __extension__ using Uint128 = unsigned __int128;
  int exponent = 0;
  const Uint128 mantissa = static_cast<uint64_t>(std::frexp(x, &exponent) * 0x1p53);
  const int first = exponent - 55;
  // x / (2 pi) modulo 1, as a 128-bit fraction.
  const Uint128 turns = (mantissa * two_over_pi_bits(first) << 64) + mantissa * two_over_pi_bits(first + 64) +
                        (mantissa * two_over_pi_bits(first + 128) >> 64);
  const Uint128 fraction = turns << 2;
  const bool round_up = (fraction >> 127) != 0;
  const Uint128 distance = round_up ? -fraction : fraction;
  Wide rest;
  for (int shift = 0; shift < 128; shift += 32) {
    const double piece = std::ldexp(static_cast<uint32_t>(distance >> shift), shift - 128);
    rest = rest + Wide{round_up ? -piece : piece};
  }
  return {static_cast<int>(turns >> 126) + (round_up ? 1 : 0), rest * kHalfPi};
}

double sine(Angle angle) {
  const double r = angle.rest.high, low = angle.rest.low, s = -r * r;
  const double value = angle.quarters % 2 == 0
                           ? r + (low + r * s * series<9>(s, [](int i) { return inverse_factorial(2 * i + 3); }))
                           : 1 + (s * series<9>(s, [](int i) { return inverse_factorial(2 * i + 2); }) - r * low);
  return angle.quarters % 4 < 2 ? value : -value;
}

double cosine(Angle angle) { return sine({angle.quarters + 1, angle.rest}); }

/// Completes an odd function from its value at |x|.
double odd(double x, double value) { return std::signbit(x) ? -value : value; }

/// For |x| <= 1/2.
double small_atan(double x) {
  return x - x * x * x * series<26>(-x * x, [](int i) { return 1.0 / (2 * i + 3); });
}

/// e^x / 2, which is finite a little further than e^x.
double half_exp(double x) {
  if (!(x < kExpLimit)) return exp(x);
  Exponential result = exponential({x});
  --result.exponent;
  return result.value();
}

constexpr double kHuge = 0x1p28;  // its square absorbs 1

}  // namespace

double exp(double x) {
  if (std::abs(x) < kExpLimit) return exponential({x}).value();
  return x < 0 ? 0 : x * kInfinity;
}

double expm1(double x) {
  if (x == 0) return x;
  if (!(std::abs(x) < 40)) return exp(x) - 1;
  const Exponential e = exponential({x});
  const double scale = std::ldexp(1.0, e.exponent);
  return (exact_sum(scale, -1) + Wide{scale} * e.excess).high;
}

double log(double x) { return has_finite_log(x) ? logarithm(x).high : nonfinite_log(x); }

double log1p(double x) {
  if (std::abs(x) < 0x1p-30) return x - x * x / 2;
  if (!has_finite_log(1 + x)) return nonfinite_log(1 + x);
  const Wide sum = exact_sum(1, x);
  return (logarithm(sum.high) + Wide{sum.low / sum.high}).high;
}

double log10(double x) { return has_finite_log(x) ? (logarithm(x) * kLog10E).high : nonfinite_log(x); }

double pow(double x, double y) {
  if (y == 0 || x == 1) return 1;
  if (y == 2) return x * x;
  if (std::isnan(x) || std::isnan(y)) return kNan;
  if (std::signbit(x)) {
    const bool whole = std::rint(y) == y;
    if (!whole && has_finite_log(-x)) return kNan;
    return whole && std::rint(y / 2) != y / 2 ? -pow(-x, y) : pow(-x, y);
  }
  const Wide log_x = has_finite_log(x) ? logarithm(x) : Wide{nonfinite_log(x)};
  return std::abs(y * log_x.high) < kExpLimit ? exponential(Wide{y} * log_x).value() : exp(y * log_x.high);
}

double sin(double x) { return std::isfinite(x) ? odd(x, sine(reduce_angle(std::abs(x)))) : kNan; }

double cos(double x) { return std::isfinite(x) ? cosine(reduce_angle(std::abs(x))) : kNan; }

double tan(double x) {
  if (!std::isfinite(x)) return kNan;
  const Angle angle = reduce_angle(std::abs(x));
  return odd(x, sine(angle) / cosine(angle));
}

double asin(double x) { return atan(x / std::sqrt(std::fma(-x, x, 1))); }

double acos(double x) { return 2 * atan(std::sqrt((1 - x) / (1 + x))); }

double atan(double x) {
  const double a = std::abs(x);
  if (a <= 0.5) return odd(x, small_atan(a));
  if (a <= 2) return odd(x, kHalfPi.high / 2 + (small_atan((a - 1) / (a + 1)) + kHalfPi.low / 2));
  return odd(x, kHalfPi.high - (small_atan(1 / a) - kHalfPi.low));
}

double sinh(double x) {
  if (std::abs(x) > 20) return odd(x, half_exp(std::abs(x)));
  const double e = expm1(std::abs(x));
  return odd(x, (e + e / (e + 1)) / 2);
}

double cosh(double x) {
  const double half = half_exp(std::abs(x));
  return half + 0.25 / half;
}

double tanh(double x) {
  const double e = expm1(-2 * std::abs(x));
  return odd(x, -e / (e + 2));
}

double asinh(double x) {
  const double a = std::abs(x);
  return odd(x, a > kHuge ? log(a) + kLn2.high : log1p(a + a * a / (1 + std::sqrt(1 + a * a))));
}

double acosh(double x) {
  if (x < 1) return kNan;
  return x > kHuge ? log(x) + kLn2.high : log1p(x - 1 + std::sqrt((x - 1) * (x + 1)));
}

double atanh(double x) { return odd(x, log1p(2 * std::abs(x) / (1 - std::abs(x))) / 2); }

double erf(double x) {
  const double a = std::abs(x);
  if (a < 1) {
    return x *
           series<19>(-x * x, [](int i) { return 2 * std::numbers::inv_sqrtpi * inverse_factorial(i) / (2 * i + 1); });
  }
  if (!(a < 6)) return std::isnan(x) ? x : odd(x, 1);
  // Laplace's continued fraction for erfc.
  double fraction = a;
  for (int i = 12 + static_cast<int>(220 / (a * a)); i > 0; --i) fraction = a + 0.5 * i / fraction;
  return odd(x, 1 - exp(-a * a) * std::numbers::inv_sqrtpi / fraction);
}

}  // namespace pdiff::kernels::scalar
