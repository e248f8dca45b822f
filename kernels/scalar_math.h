#pragma once

// Float64 functions within a few ulp, with the same bits on every platform, which the C library does not promise.
namespace pdiff::kernels::scalar {

double exp(double x);
double expm1(double x);
double log(double x);
double log1p(double x);
double log10(double x);
double pow(double x, double y);
double sin(double x);
double cos(double x);
double tan(double x);
double asin(double x);
double acos(double x);
double atan(double x);
double sinh(double x);
double cosh(double x);
double tanh(double x);
double asinh(double x);
double acosh(double x);
double atanh(double x);
double erf(double x);

}  // namespace pdiff::kernels::scalar
