#pragma once

#include <complex>
#include <cstdint>
#include <vector>

namespace pdiff {

/// The forward discrete Fourier transform of any length, in O(n log n) and with the same bits on every platform.
class FourierTransform {
 public:
  using Signal = std::vector<std::complex<double>>;

  explicit FourierTransform(int64_t length);

  /// In place. The signal has the transform's length.
  void apply(Signal& signal) const;

 private:
  void radix2(Signal& signal) const;

  Signal twiddles_;
  // Other lengths than powers of two become a convolution with a chirp (Bluestein, 1970).
  Signal chirp_;
  Signal chirp_spectrum_;
};

}  // namespace pdiff
