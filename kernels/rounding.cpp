#include "kernels/rounding.h"

#include "kernels/dispatch.h"
#include "kernels/rounding_kernels.h"
#include "kernels/spans.h"

namespace pdiff::kernels {
namespace {

const RoundingKernels& loops() { return active_kernels<RoundingKernels>(); }

template <class Description, class From, class To>
void convert(void (*loop)(const Description&, const From*, To*, int64_t), const Description& description,
             std::span<const From> from, std::span<To> to) {
  parallel_elements(common_length(from.size(), to.size()), [&](int64_t begin, int64_t end) {
    loop(description, from.data() + begin, to.data() + begin, end - begin);
  });
}

void require_byte(const FloatFormat& format) { require(format.bits() <= 8, "the format does not fit in a byte"); }

}  // namespace

float round_value(float x, const Rounding& rounding) {
  float y = 0;
  loops().round(rounding, &x, 0, {&y}, {1, 1}, nullptr);
  return y;
}

void round_values(std::span<const float> x, std::span<float> y, const Rounding& rounding, LossCounts* losses) {
  parallel_elements(common_length(x.size(), y.size()), [&](int64_t begin, int64_t end) {
    loops().round(rounding, x.data() + begin, 0, {y.data() + begin}, {1, end - begin}, losses);
  });
}

void encode(std::span<const float> x, std::span<uint8_t> codes, const FloatFormat& format, bool saturate) {
  require_byte(format);
  convert(loops().encode8, Rounding::to(format, saturate), x, codes);
}

void encode(std::span<const float> x, std::span<uint16_t> codes, const FloatFormat& format, bool saturate) {
  convert(loops().encode16, Rounding::to(format, saturate), x, codes);
}

void decode(std::span<const uint8_t> codes, std::span<float> y, const FloatFormat& format) {
  require_byte(format);
  convert(loops().decode8, format, codes, y);
}

void decode(std::span<const uint16_t> codes, std::span<float> y, const FloatFormat& format) {
  convert(loops().decode16, format, codes, y);
}

void quantize_dequantize(std::span<const float> x, std::span<float> y, const Quantization& quantization,
                         LossCounts* losses) {
  const int64_t length = common_length(x.size(), y.size());
  if (length == 0) return;
  const std::span<const int32_t> zero_points = quantization.zero_points;
  require(!quantization.scales.empty() && quantization.channel_stride > 0, "quantization needs a scale and a stride");
  require(zero_points.empty() || zero_points.size() == quantization.scales.size(), "each scale needs one zero point");
  require(quantization.rounding.kind == Rounding::Kind::integer ||
              std::ranges::all_of(zero_points, [](int32_t point) { return point == 0; }),
          "a float format's zero point must be 0");
  parallel_elements(length, [&](int64_t begin, int64_t end) {
    loops().quantize_dequantize(quantization, x.data(), y.data(), begin, end, losses);
  });
}

}  // namespace pdiff::kernels
