#pragma once

#include <numbers>

#include "kernels/scalar_math.h"
#include "kernels/simd/bundle.h"
#include "kernels/simd/loops.h"

// Float32 functions built from operations that IEEE 754 fixes. Where a whole vector takes a shorter path, each lane
// still gets the bits that the longer path would give it. docs/kernels.md lists the error bounds.
namespace pdiff::kernels::PDIFF_ISA::math {

// From tools/fit_polynomials.py, lowest power first.
inline constexpr float kExp[] = {1.0F, 0.49999994F, 0.16666521F, 0.041668266F, 0.008368676F, 0.0013820743F};
inline constexpr float kCoarseExp[] = {0.9999997F, 0.49999148F, 0.16667649F, 0.041898157F, 0.00828962F};
inline constexpr float kLog[] = {-0.49999988F, 0.33333325F,  -0.25001603F, 0.20002007F, -0.16608667F,
                                 0.14180936F,  -0.13245289F, 0.12910962F,  -0.07624563F};
inline constexpr float kSin[] = {-0.16666654F, 0.008332095F, -0.0001950554F};
inline constexpr float kCos[] = {-0.5F, 0.04166664F, -0.001388713F, 2.441208e-05F};
inline constexpr float kTanh[] = {-0.3333328F, 0.1333141F, -0.05373714F, 0.020630825F, -0.005695813F};
inline constexpr float kErf[] = {0.12837917F,  -0.37612626F,   0.11283579F,  -0.026853347F,
                                 0.005187162F, -0.0007997853F, 7.806903e-05F};
inline constexpr float kLogErfc[] = {-1.8496056F,   -2.638963F,     -0.8431687F,   -0.041279294F,
                                     0.0094845295F, -0.0015061275F, 9.6969874e-05F};
inline constexpr float kNormalTail[] = {0.18882129F,  0.3039483F,   0.38713637F,   0.37304467F,   0.24163572F,
                                        0.060244896F, -0.05648277F, -0.050341085F, 0.0128541365F, 0.015680583F};

inline constexpr float kLn2 = std::numbers::ln2_v<float>;
inline constexpr float kLn2Rest = static_cast<float>(std::numbers::ln2 - kLn2);

/// Adding it rounds a float below 2^22 to an integer, which the sum's low bits then hold.
inline constexpr float kRounder = 0x1.8p23F;

template <class Vector, int terms>
PDIFF_INLINE Vector polynomial(Vector x, const float (&coefficients)[terms]) {
  Vector sum(coefficients[terms - 1]);
  PDIFF_UNROLL
  for (int i = terms - 2; i >= 0; --i) sum = mul_add(sum, x, Vector(coefficients[i]));
  return sum;
}

/// x 2^n, for a whole n within 250 of zero.
PDIFF_INLINE Floats scale_by_power(Floats x, Floats n) {
  const Ints exponent = bits_of(n + Floats(kRounder)) - bits_of(Floats(kRounder)), half = exponent >> 1;
  return x * from_bits((half + Ints(127)) << 23) * from_bits((exponent - half + Ints(127)) << 23);
}

/// Softmax takes the coarse one: its error is below what subtracting the row's maximum has already cost.
enum class Accuracy { fine, coarse };

/// e^x = mantissa 2^exponent
template <Accuracy accuracy, class Vector = Floats>
struct Exponential {
  Vector biased;  // holds exponent + 127 in its low bits
  Vector exponent;
  Vector mantissa;

  PDIFF_INLINE explicit Exponential(Vector x)
      : biased(mul_add(x, Vector(std::numbers::log2e_v<float>), Vector(kRounder + 127))),
        exponent(biased - Vector(kRounder + 127)),
        mantissa(1.0F) {
    Vector r = mul_add(exponent, Vector(-kLn2), x);
    if constexpr (accuracy == Accuracy::fine) r = mul_add(exponent, Vector(-kLn2Rest), r);
    mantissa = mul_add(accuracy == Accuracy::fine ? polynomial(r, kExp) : polynomial(r, kCoarseExp), r, mantissa);
  }
};

/// Within this of zero, e^x is a normal float.
inline constexpr float kNormalExpLimit = 87;
/// Below this, it is zero.
inline constexpr float kVanishingExpLimit = -104;

template <Accuracy accuracy = Accuracy::fine, class Vector>
PDIFF_INLINE Vector normal_exp(Vector x) {
  const Exponential<accuracy, Vector> e(x);
  return e.mantissa * each([](Floats biased) { return from_bits(bits_of(biased) << 23); }, e.biased);
}

template <Accuracy accuracy = Accuracy::fine>
PDIFF_INLINE Floats exp(Floats x) {
  if (all(magnitude(x) <= Floats(kNormalExpLimit))) [[likely]]
    return normal_exp<accuracy>(x);
  // Masked scores come here. They get their zero without an underflow, which costs some CPUs a hundred cycles.
  const Mask vanishes = x < Floats(kVanishingExpLimit);
  const Exponential<accuracy> e(select(vanishes, Floats(0.0F), lesser_of(Floats(89.0F), x)));
  return select(vanishes, Floats(0.0F), scale_by_power(e.mantissa, e.exponent));
}

/// x = mantissa 2^exponent, with the mantissa between the square roots of 1/2 and 2. For zero, infinity, NaN and
/// negative x, the exponent is the logarithm and the mantissa is merely finite.
struct Binade {
  Floats exponent;
  Floats mantissa;

  PDIFF_INLINE explicit Binade(Floats x) {
    const Mask subnormal = x < Floats(0x1p-126F);
    const Ints bits = bits_of(magnitude(select(subnormal, x * Floats(0x1p23F), x)));
    const Ints power = (bits - bits_of(Floats(std::numbers::sqrt2_v<float> / 2))) >> 23;
    mantissa = from_bits(bits - (power << 23));
    const Floats finite = to_float(power) - select(subnormal, Floats(23.0F), Floats(0.0F));
    exponent = select(x > Floats(0.0F), select(x < Floats(kInfinity), finite, x),
                      select(x == Floats(0.0F), Floats(-kInfinity), Floats(kNan)));
  }
};

PDIFF_INLINE Floats log(Floats x) {
  const Binade binade(x);
  const Floats f = binade.mantissa - Floats(1.0F);
  const Floats rest = mul_add(f * f, polynomial(f, kLog), binade.exponent * Floats(kLn2Rest));
  return select(magnitude(binade.exponent) < Floats(kInfinity), mul_add(binade.exponent, Floats(kLn2), f + rest),
                binade.exponent);
}

/// sin(x + quarters pi / 2)
template <int quarters>
PDIFF_INLINE Floats shifted_sine(Floats x) {
  const Floats size = magnitude(x);
  const Floats rounded = mul_add(size, Floats(2 * std::numbers::inv_pi_v<float>), Floats(kRounder));
  const Floats n = rounded - Floats(kRounder);
  // pi / 2 in three parts.
  const Floats r = mul_add(n, Floats(0x1.ee59dap-50F),
                           mul_add(n, Floats(0x1.777a5cp-25F), mul_add(n, Floats(-0x1.921fb6p+0F), size)));
  const Floats square = r * r;
  const Ints quadrant = bits_of(rounded) + Ints(quarters);
  Floats y =
      select(reinterpret<Mask>((quadrant & Ints(1)) == Ints(0)), mul_add(r * square, polynomial(square, kSin), r),
             mul_add(square, polynomial(square, kCos), Floats(1.0F)));
  y = y ^ sign_bit(from_bits(quadrant << 30));
  if constexpr (quarters == 0) y = y ^ sign_bit(x);

  constexpr float kReducible = 0x1p17F;  // beyond it, n can be off by enough to leave the polynomials' range
  if (all(size <= Floats(kReducible))) [[likely]]
    return y;
  float angles[kLanes], results[kLanes];
  store(angles, x);
  store(results, y);
  for (int i = 0; i < kLanes; ++i) {
    if (__builtin_fabsf(angles[i]) <= kReducible) continue;
    results[i] = static_cast<float>(quarters == 0 ? scalar::sin(angles[i]) : scalar::cos(angles[i]));
  }
  return load(results);
}

PDIFF_INLINE Floats tanh(Floats x) {
  const Floats size = lesser_of(Floats(10.0F), magnitude(x)), square = size * size;
  const Floats near = mul_add(size * square, polynomial(square, kTanh), size);
  const Floats far = Floats(1.0F) - Floats(2.0F) / (normal_exp(size + size) + Floats(1.0F));
  return select(size < Floats(0.625F), near, far) | sign_bit(x);
}

PDIFF_INLINE Floats erf(Floats x) {
  const Floats size = lesser_of(Floats(4.0F), magnitude(x)), one(1.0F);
  const Floats near = mul_add(size, polynomial(size * size, kErf), size);
  const Floats far = one - normal_exp<Accuracy::coarse>(polynomial(size - one, kLogErfc));
  return select(size < one, near, far) | sign_bit(x);
}

PDIFF_INLINE Floats sigmoid(Floats x) {
  const Floats e = math::exp(x | Floats(-0.0F)), one(1.0F);
  return select(x < Floats(0.0F), e, one) / (one + e);
}

/// max(x, 0) + log(1 + e^-|x|), with what the inner sum rounds off added back.
PDIFF_INLINE Floats softplus(Floats x) {
  const Floats e = math::exp(x | Floats(-0.0F)), one(1.0F), sum = one + e;
  return greater_of(x, Floats(0.0F)) + (math::log(sum) + (e - (sum - one)) / sum);
}

/// x times the normal distribution, whose tail is e^(-x^2 / 2) t P(t) with t = 4 / (4 + |x|).
PDIFF_INLINE Floats gelu(Floats x) {
  const Floats size = lesser_of(Floats(15.0F), magnitude(x));
  const Floats t = Floats(4.0F) / (Floats(4.0F) + size);
  const Floats half = size * Floats(-0.5F), power = half * size;
  const Floats ratio = t * polynomial(t - Floats(0.5F), kNormalTail);
  const Floats corrected = mul_add(ratio, mul_add(half, size, negate(power)), ratio);
  const Mask negative = x < Floats(0.0F);
  const Floats gaussian = math::exp(power);
  return select(negative, x * corrected * gaussian, x * mul_add(negate(corrected), gaussian, Floats(1.0F)));
}

/// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
PDIFF_INLINE Floats gelu_tanh(Floats x) {
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * math::sigmoid(
                 x * mul_add(x * x, Floats(static_cast<float>(kSlope * 0.044715)), Floats(static_cast<float>(kSlope))));
}

}  // namespace pdiff::kernels::PDIFF_ISA::math
