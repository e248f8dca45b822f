#include <algorithm>
#include <numbers>

#include "backends.h"
#include "kernels/activation.h"
#include "kernels/scalar_math.h"

// The C library, at a higher precision, is the reference.
namespace pdiff::kernels {
namespace {

/// Units in the last place of a `Real` of magnitude `size`. NaN, infinity and the sign of zero must match exactly.
template <class Real>
double error_in_ulps(Real actual, long double exact, long double size) {
  using Limits = std::numeric_limits<Real>;
  const auto nearest = static_cast<Real>(exact);
  if (std::isnan(nearest) || std::isnan(actual)) return std::isnan(nearest) == std::isnan(actual) ? 0 : kInf;
  if (std::signbit(actual) != std::signbit(nearest)) return kInf;
  if (std::isinf(nearest)) return actual == nearest ? 0 : kInf;
  const int exponent = std::ilogb(std::max<long double>(std::abs(size), Limits::min()));
  return static_cast<double>(std::ldexp(std::abs(actual - exact), Limits::digits - 1 - exponent));
}

struct Worst {
  double ulps = 0;
  double at = 0;

  void note(double error, double x) {
    if (error > ulps) *this = {error, x};
  }
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

struct Bound {
  const char* name;
  UnaryOp op;
  double (*exact)(double);
  double ulps;
  float relative_from = -kInf;  // below it, the error is in ulps of x
};

constexpr Bound kBounds[] = {
    {"neg", UnaryOp::neg, [](double x) { return -x; }, 0},
    {"abs", UnaryOp::abs, [](double x) { return std::abs(x); }, 0},
    {"sign", UnaryOp::sign, [](double x) { return x == 0          ? 0
                                                  : std::isnan(x) ? x
                                                                  : std::copysign(1, x); }, 0},
    {"floor", UnaryOp::floor, [](double x) { return std::floor(x); }, 0},
    {"ceil", UnaryOp::ceil, [](double x) { return std::ceil(x); }, 0},
    {"round_even", UnaryOp::round_even, [](double x) { return std::nearbyint(x); }, 0},
    {"relu", UnaryOp::relu, [](double x) { return x <= 0 ? 0 : x; }, 0},
    {"sqrt", UnaryOp::sqrt, [](double x) { return std::sqrt(x); }, 0.5},
    {"reciprocal", UnaryOp::reciprocal, [](double x) { return 1 / x; }, 0.5},
    {"exp", UnaryOp::exp, [](double x) { return std::exp(x); }, 1.5},
    {"log", UnaryOp::log, [](double x) { return std::log(x); }, 1.5},
    {"sin", UnaryOp::sin, [](double x) { return std::sin(x); }, 2},
    {"cos", UnaryOp::cos, [](double x) { return std::cos(x); }, 2},
    {"tanh", UnaryOp::tanh, [](double x) { return std::tanh(x); }, 2},
    {"erf", UnaryOp::erf, [](double x) { return std::erf(x); }, 2},
    {"sigmoid", UnaryOp::sigmoid, sigmoid, 3},
    {"silu", UnaryOp::silu, [](double x) { return x * sigmoid(x); }, 4, -87},
    {"softplus", UnaryOp::softplus, [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }, 3},
    {"gelu", UnaryOp::gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }, 8},
    {"gelu_tanh", UnaryOp::gelu_tanh,
     [](double x) { return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }, 4, -1},
};

void expect_bounds(const Values& x) {
  for (const Bound& bound : kBounds) {
    SCOPED_TRACE(bound.name);
    Values y(x.size()), other(x.size());
    apply_unary(bound.op, x, y);
    Worst worst;
    for (size_t i = 0; i < x.size(); ++i) {
      const double exact = bound.exact(x[i]);
      worst.note(error_in_ulps(y[i], exact, x[i] < bound.relative_from ? x[i] : exact), x[i]);
    }
    EXPECT_LE(worst.ulps, bound.ulps) << "at " << worst.at;
    on_every_isa([&] {
      apply_unary(bound.op, x, other);
      EXPECT_TRUE(same_bits(other, y));
    });
  }
}

void append_every(uint32_t step, Values& x) {
  for (uint64_t bits = 0; bits >> 32 == 0; bits += step) x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
}

TEST(Math, StaysWithinItsBounds) {
  Random random(3);
  Values x = wild_values(random, 8000);
  append_every(500009, x);
  for (int i = 0; i < 2000; ++i) {
    x.push_back(static_cast<float>(random.uniform() * 220 - 110));
    x.push_back(static_cast<float>(static_cast<double>(random.below(100000)) * std::numbers::pi / 2));
  }
  expect_bounds(x);
}

TEST(Math, DISABLED_StaysWithinItsBoundsOnMillionsOfFloats) {
  Random random(4);
  Values x = normal_values(random, 2000000, 3);
  append_every(1009, x);
  for (int quarters = 0; quarters < 200000; ++quarters)
    x.push_back(static_cast<float>(quarters * std::numbers::pi / 2));
  expect_bounds(x);
}

Values powers(const Values& x, const Values& y) {
  Values result(x.size());
  binary_tile(BinaryOp::pow, {x.data()}, {y.data()}, {result.data()}, {1, std::ssize(x)});
  return result;
}

TEST(Math, PowFollowsC) {
  Random random(5);
  Values x, y;
  for (const float base : wild_values(random, 160)) {
    for (const float exponent : wild_values(random, 100)) {
      x.push_back(base);
      y.push_back(exponent);
    }
  }
  on_every_isa([&] {
    const Values result = powers(x, y);
    for (size_t i = 0; i < x.size(); ++i) {
      const double exact = std::pow(static_cast<double>(x[i]), static_cast<double>(y[i]));
      ASSERT_LE(error_in_ulps(result[i], exact, exact), y[i] == 3 ? 1.5 : 1) << x[i] << " ^ " << y[i];
    }
  });
}

TEST(Math, PowIsExactWhereItCanBe) {
  on_every_isa([] {
    EXPECT_TRUE(same_bits(powers({-3, 3, 10, 10000, 2, -2, 81, 4097, 0.1F}, {3, 15, 10, 0.25F, -149, 127, 1.5F, 2, 1}),
                          {-27, 14348907, 1e10F, 10, 0x1p-149F, -0x1p127F, 729, 4097.0F * 4097.0F, 0.1F}));
  });
  EXPECT_EQ(scalar::pow(-3, 33), -5559060566555523.0);
  EXPECT_EQ(scalar::pow(10, 22), 1e22);
  EXPECT_EQ(scalar::log10(1e15), 15);
}

std::vector<double> scalar_arguments(int count) {
  Random random(6);
  const Values special = special_values();
  std::vector<double> x(special.begin(), special.end());
  x.insert(x.end(), {709.7, 710.4, -744, 0x1p-1074, 0x1.6ac5b262ca1ffp849});  // the last lies nearest to a quarter turn
  for (int i = 0; i < count; ++i) {
    x.insert(x.end(), {std::bit_cast<double>(random.bits()), random.normal(), random.normal() * 200});
    x.push_back(1 + std::ldexp(random.uniform() - 0.5, -i % 50));
  }
  return x;
}

#define SCALAR_FUNCTION(name) {#name, scalar::name, [](long double x) { return std::name(x); }}

TEST(ScalarMath, StaysWithinFourUlps) {
  const struct {
    const char* name;
    double (*actual)(double);
    long double (*exact)(long double);
  } functions[] = {SCALAR_FUNCTION(exp),   SCALAR_FUNCTION(expm1), SCALAR_FUNCTION(log),   SCALAR_FUNCTION(log1p),
                   SCALAR_FUNCTION(log10), SCALAR_FUNCTION(sin),   SCALAR_FUNCTION(cos),   SCALAR_FUNCTION(tan),
                   SCALAR_FUNCTION(asin),  SCALAR_FUNCTION(acos),  SCALAR_FUNCTION(atan),  SCALAR_FUNCTION(sinh),
                   SCALAR_FUNCTION(cosh),  SCALAR_FUNCTION(tanh),  SCALAR_FUNCTION(asinh), SCALAR_FUNCTION(acosh),
                   SCALAR_FUNCTION(atanh), SCALAR_FUNCTION(erf)};
  const std::vector<double> arguments = scalar_arguments(1000);
  for (const auto& function : functions) {
    Worst worst;
    for (const double x : arguments) {
      const long double exact = function.exact(x);
      worst.note(error_in_ulps(function.actual(x), exact, exact), x);
    }
    EXPECT_LE(worst.ulps, 4) << function.name << " at " << worst.at;
  }
}

TEST(ScalarMath, PowFollowsC) {
  const std::vector<double> arguments = scalar_arguments(25);
  for (const double x : arguments) {
    for (const double y : arguments) {
      const long double exact = std::pow(static_cast<long double>(x), static_cast<long double>(y));
      ASSERT_LE(error_in_ulps(scalar::pow(x, y), exact, exact), 2) << x << " ^ " << y;
    }
  }
}

TEST(Random, DrawsFromItsDistributions) {
  constexpr int kDraws = 40000;
  Random random(7);
  double normals = 0, squares = 0, uniforms = 0;
  int faces[3] = {};
  for (int i = 0; i < kDraws; ++i) {
    const double normal = random.normal();
    normals += normal;
    squares += normal * normal;
    uniforms += random.uniform();
    ++faces[random.below(3)];
  }
  EXPECT_NEAR(normals / kDraws, 0, 0.02);
  EXPECT_NEAR(squares / kDraws, 1, 0.03);
  EXPECT_NEAR(uniforms / kDraws, 0.5, 0.006);
  for (const int face : faces) EXPECT_NEAR(face, kDraws / 3.0, 400);
  EXPECT_NE(Random(7, "ab").bits(), Random(7, "ba").bits());
  EXPECT_NE(Random(7, "ab").bits(), Random(8, "ab").bits());
}

}  // namespace
}  // namespace pdiff::kernels
