#include "runtime/ops/fourier.h"

#include <bit>
#include <numbers>

#include "kernels/scalar_math.h"
#include "runtime/graph/error.h"

namespace pdiff {
namespace {

using Complex = std::complex<double>;

constexpr int64_t kMaxLength = int64_t{1} << 24;

/// Spelled out, because the library's product may contract to FMA or call a routine that recovers infinities.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// exp(-2 pi i k / n), exact at the quarter turns.
Complex root_of_unity(int64_t k, int64_t n) {
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * k % n) / static_cast<double>(n);
  Complex root(kernels::scalar::cos(angle), -kernels::scalar::sin(angle));
  for (int64_t quarter = 0; quarter < 4 * k / n; ++quarter) root = {root.imag(), -root.real()};
  return root;
}

}  // namespace

FourierTransform::FourierTransform(int64_t length) {
  require(length > 0 && length <= kMaxLength, "a transform's length must be from 1 to {}, not {}", kMaxLength, length);
  const bool direct = std::has_single_bit(static_cast<uint64_t>(length));
  const int64_t size = direct ? length : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
  for (int64_t k = 0; k < size / 2; ++k) twiddles_.push_back(root_of_unity(k, size));
  if (direct) return;
  chirp_spectrum_.resize(size);
  for (int64_t k = 0; k < length; ++k) {
    chirp_.push_back(root_of_unity(k * k % (2 * length), 2 * length));
    chirp_spectrum_[k] = chirp_spectrum_[(size - k) % size] = std::conj(chirp_.back()) / static_cast<double>(size);
  }
  radix2(chirp_spectrum_);
}

void FourierTransform::apply(Signal& signal) const {
  if (chirp_.empty()) return radix2(signal);
  for (size_t k = 0; k < chirp_.size(); ++k) signal[k] = times(signal[k], chirp_[k]);
  signal.resize(chirp_spectrum_.size());
  radix2(signal);
  for (size_t k = 0; k < signal.size(); ++k) signal[k] = std::conj(times(signal[k], chirp_spectrum_[k]));
  radix2(signal);
  signal.resize(chirp_.size());
  for (size_t k = 0; k < chirp_.size(); ++k) signal[k] = times(std::conj(signal[k]), chirp_[k]);
}

void FourierTransform::radix2(Signal& signal) const {
  const size_t size = signal.size();
  for (size_t i = 1, reversed = 0; i < size; ++i) {
    size_t bit = size / 2;
    for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
    reversed ^= bit;
    if (i < reversed) std::swap(signal[i], signal[reversed]);
  }
  for (size_t half = 1, step = size / 2; half < size; half *= 2, step /= 2) {
    for (size_t start = 0; start < size; start += 2 * half) {
      for (size_t k = 0; k < half; ++k) {
        const Complex odd = times(signal[start + half + k], twiddles_[k * step]);
        signal[start + half + k] = signal[start + k] - odd;
        signal[start + k] += odd;
      }
    }
  }
}

}  // namespace pdiff
