"""Print the coefficients in kernels/simd/math.h, lowest power first."""

import math
from collections.abc import Callable

import numpy as np

Function = Callable[[float], float]


def fit(name: str, target: Function, weight: Function, low: float, high: float, terms: int) -> None:
    """Minimize the largest weighted error, rounding each coefficient to float32 before refitting the rest."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos((np.arange(2000) + 0.5) * math.pi / 2000)
    weights = np.array([weight(point) for point in x])
    residual = np.array([target(point) for point in x]) * weights
    powers = np.vander(x, terms, increasing=True) * weights[:, None]
    coefficients = []
    for term in range(terms):
        emphasis = np.ones_like(x)
        for _ in range(60):  # Lawson's iteration
            root = np.sqrt(emphasis / emphasis.sum())
            solution = np.linalg.lstsq(powers[:, term:] * root[:, None], residual * root, rcond=None)[0]
            emphasis = root**2 * np.abs(powers[:, term:] @ solution - residual)
        coefficients.append(np.float32(solution[0]))
        residual = residual - powers[:, term] * float(coefficients[-1])
    listed = ", ".join(f"{value!s}F" for value in coefficients)
    print(f"inline constexpr float {name}[] = {{{listed}}};  // error {np.abs(residual).max():.1e}")


def fit_odd(name: str, function: Function, high: float, terms: int) -> None:
    """function(x) = x + x^3 P(x^2)"""
    fit(name, lambda s: (function(s**0.5) - s**0.5) / s**1.5, lambda s: s**1.5 / function(s**0.5), 1e-6, high**2, terms)


def normal_tail(t: float) -> float:
    x = 4 / t - 4
    return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / t


def erf_ratio(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def main() -> None:
    for name, terms in ("kExp", 6), ("kCoarseExp", 5):
        fit(name, lambda r: math.expm1(r) / r, lambda r: abs(r) / math.exp(r), -0.3467, 0.3467, terms)
    fit("kLog", lambda f: (math.log1p(f) - f) / f**2, lambda f: f**2 / abs(math.log1p(f)), -0.293, 0.4143, 9)
    fit_odd("kSin", math.sin, 0.8, 3)
    fit("kCos", lambda s: (math.cos(s**0.5) - 1) / s, lambda s: s / math.cos(s**0.5), 1e-6, 0.64, 4)
    fit_odd("kTanh", math.tanh, 0.625, 5)
    fit("kErf", lambda s: erf_ratio(s) - 1, lambda s: 1 / erf_ratio(s), 1e-9, 1, 7)
    fit("kLogErfc", lambda d: math.log(math.erfc(d + 1)), lambda d: math.erfc(d + 1), 0, 3, 7)
    fit("kNormalTail", lambda u: normal_tail(u + 0.5), lambda u: 1 / normal_tail(u + 0.5), 4 / 19 - 0.5, 0.5, 10)


if __name__ == "__main__":
    main()
