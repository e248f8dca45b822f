#include <algorithm>
#include <cmath>
#include <memory>
#include <numbers>

#include "kernels/parallel.h"
#include "kernels/scalar_math.h"
#include "runtime/graph/convert.h"
#include "runtime/ops/any_type.h"
#include "runtime/ops/arguments.h"
#include "runtime/ops/fourier.h"

namespace pdiff {
namespace {

using namespace math;
namespace scalar = kernels::scalar;

DType table_type(const Node& node, std::span<const DType> /*inputs*/ = {}, size_t /*output*/ = 0) {
  return args::dtype_attribute(node, "output_datatype", DType::f32);
}

void set_table(Op& op, const Tensor& doubles) {
  const DType type = table_type(op.node());
  op.set_output(prim::constant(op.program(), convert(doubles, is_narrow_float(type) ? DType::f32 : type)));
}

void cosine_window(Op& op, double a0, double a1, double a2) {
  const int64_t size = args::read_int(op, 0);
  Tensor window(DType::f64, {size});
  const int64_t period = op.node().get_int("periodic", 1) != 0 ? size : size - 1;
  for (int64_t n = 0; n < size; ++n) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(n) / static_cast<double>(period);
    window.values<double>()[n] = a0 - a1 * scalar::cos(angle) + a2 * scalar::cos(2 * angle);
  }
  set_table(op, window);
}

void hann_window(Op& op) { cosine_window(op, 0.5, 0.5, 0); }
void blackman_window(Op& op) { cosine_window(op, 0.42, 0.5, 0.08); }

void hamming_window(Op& op) {
  if (op.opset() < 29) return cosine_window(op, 25.0 / 46, 21.0 / 46, 0);
  cosine_window(op, op.node().get_float("alpha", 0.54F), op.node().get_float("beta", 0.46F), 0);
}

void mel_weight_matrix(Op& op) {
  const int64_t bands = args::read_int(op, 0);
  const int64_t length = args::read_int(op, 1);
  const int64_t rate = args::read_int(op, 2);
  require(length > 0 && rate > 0, "the transform's length and the sample rate must be positive");
  const int64_t bins = length / 2 + 1;
  Tensor weights = Tensor::zeros(DType::f64, {bins, bands});
  const auto mel_of = [&](size_t input) { return 2595 * scalar::log10(1 + args::read_double(op, input) / 700); };
  const double lowest = mel_of(3);
  const double step = (mel_of(4) - lowest) / static_cast<double>(bands + 2);
  const auto bin_of = [&](int64_t edge) {
    const double hertz = 700 * (scalar::pow(10, (static_cast<double>(edge) * step + lowest) / 2595) - 1);
    const double bin = std::floor(static_cast<double>(length + 1) * hertz / static_cast<double>(rate));
    require(step >= 0 && bin >= 0 && bin < static_cast<double>(bins),
            "the frequencies must rise, and lie between 0 and half the sample rate");
    return static_cast<int64_t>(bin);
  };
  for (int64_t band = 0; band < bands; ++band) {
    const int64_t left = bin_of(band);
    const int64_t center = bin_of(band + 1);
    const int64_t right = bin_of(band + 2);
    const auto weight = [&](int64_t bin) -> double& { return weights.values<double>()[bin * bands + band]; };
    for (int64_t bin = left; bin < center; ++bin) weight(bin) = double(bin - left) / double(center - left);
    for (int64_t bin = center; bin < right; ++bin) weight(bin) = double(right - bin) / double(right - center);
    weight(center) = 1;
  }
  set_table(op, weights);
}

/// A transform of each row of a [..., samples, parts] tensor, where the parts are real and, if two, imaginary.
struct RowTransform {
  int64_t length;
  bool inverse;
  bool onesided;

  int64_t output_samples() const { return onesided && !inverse ? length / 2 + 1 : length; }
  int64_t output_parts() const { return onesided && inverse ? 1 : 2; }

  /// An inverse transform is the forward one between two conjugations.
  void load(const double* row, int64_t samples, int64_t parts, FourierTransform::Signal& signal) const {
    const bool mirrored = onesided && inverse;
    signal.assign(length, {});
    for (int64_t i = 0; i < std::min(samples, mirrored ? length / 2 + 1 : length); ++i) {
      const std::complex<double> sample(row[i * parts], parts == 2 ? row[i * parts + 1] : 0);
      if (mirrored && i > 0) signal[length - i] = sample;
      signal[i] = inverse ? std::conj(sample) : sample;
    }
  }

  void store(const FourierTransform::Signal& signal, bool real_input, double* row) const {
    for (int64_t i = 0; i < output_samples(); ++i) {
      const std::complex<double> sample = inverse ? std::conj(signal[i]) / static_cast<double>(length) : signal[i];
      *row++ = sample.real();
      // Rounding noise in a bin that must be real would turn a phase of pi into -pi.
      if (output_parts() == 2) *row++ = real_input && 2 * i % length == 0 ? 0 : sample.imag();
    }
  }
};

Value transform_rows(Value x, RowTransform kind) {
  const auto fourier = std::make_shared<const FourierTransform>(kind.length);
  const int64_t samples = x.dim(-2);
  const int64_t parts = x.dim(-1);
  require(parts == 1 || parts == 2, "the signal's last axis must have size 1 or 2, not {}", parts);
  require(!kind.onesided || kind.inverse || parts == 1, "a one-sided transform needs a real signal");
  const auto computation = [=](std::span<const Tensor> in, std::span<Tensor> out) {
    const int64_t width = kind.output_samples() * kind.output_parts();
    kernels::parallel_for(out[0].size() / width, 1 + 1024 / kind.length, [&](int64_t begin, int64_t end) {
      FourierTransform::Signal signal;
      for (int64_t row = begin; row < end; ++row) {
        kind.load(in[0].values<double>().data() + row * samples * parts, samples, parts, signal);
        fourier->apply(signal);
        kind.store(signal, parts == 1, out[0].values<double>().data() + row * width);
      }
    });
  };
  const Shape shape = args::with_dim(args::with_dim(x.shape(), -2, kind.output_samples()), -1, kind.output_parts());
  return cast(prim::compute({cast(x, DType::f64)}, {DType::f64, shape}, computation), x.dtype());
}

void dft(Op& op) {
  const Value x = args::float_input(op, 0);
  const int64_t axis =
      resolve_axis(op.opset() < 20 ? op.node().get_int("axis", 1) : args::read_int_or(op, 2, -2), x.rank());
  const int64_t last = x.rank() - 2;
  require(axis <= last, "the last axis holds real and imaginary parts, and cannot be transformed");
  const bool inverse = op.node().get_int("inverse", 0) != 0;
  const bool onesided = op.node().get_int("onesided", 0) != 0;
  const int64_t length = args::read_int_or(op, 1, inverse && onesided ? 2 * (x.dim(axis) - 1) : x.dim(axis));
  const Value spectrum = transform_rows(prim::swap_axes(x, axis, last), {length, inverse, onesided});
  op.set_output(prim::swap_axes(spectrum, axis, last));
}

void stft(Op& op) {
  Value x = args::float_input(op, 0);
  // PyTorch exports real signals without the last axis.
  if (x.rank() == 2) x = prim::reshape(x, {x.dim(0), x.dim(1), 1});
  require(x.rank() == 3, "the signal must have 3 axes, but has shape {}", Listed{x.shape()});
  const Value window = op.optional_input(2);
  const int64_t hop = args::read_int(op, 1);
  const int64_t length = args::read_int_or(op, 3, window ? window.size() : x.dim(1));
  require(hop > 0 && length > 0 && length <= x.dim(1), "frames of {} with a step of {} do not fit {} samples", length,
          hop, x.dim(1));
  const int64_t count = (x.dim(1) - length) / hop + 1;
  const Value starts = prim::slice(iota(op.program(), x.dim(1)), 0, 0, count, std::min(hop, x.dim(1)));
  Value frames = prim::gather(x, prim::reshape(starts, {count, 1}) + iota(op.program(), length), 1);
  if (window) {
    require(window.shape() == Shape{length}, "a window of shape {} does not fit frames of {}", Listed{window.shape()},
            length);
    frames = frames * prim::reshape(window, {length, 1});
  }
  op.set_output(transform_rows(frames, {length, false, op.node().get_int("onesided", 1) != 0}));
}

const OpFamily kFamily{
    {"HannWindow", hann_window, table_type, inputs_at(0)},
    {"HammingWindow", hamming_window, table_type, inputs_at(0)},
    {"BlackmanWindow", blackman_window, table_type, inputs_at(0)},
    {"MelWeightMatrix", mel_weight_matrix, table_type, inputs_at(0, 1, 2, 3, 4)},
    {"DFT", dft, like_input<0>, inputs_at(1, 2)},
    {"STFT", stft, like_input<0>, inputs_at(1, 3)},
};

}  // namespace
}  // namespace pdiff
