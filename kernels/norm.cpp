#include "kernels/norm.h"

#include "kernels/dispatch.h"
#include "kernels/row_kernels.h"
#include "kernels/spans.h"

namespace pdiff::kernels {
namespace {

void normalize(std::span<const float> x, std::span<float> y, int64_t width, const NormOptions& options, bool centre) {
  const int64_t rows = row_count(common_length(x.size(), y.size()), width);
  for (const std::span<const float> parameter : {options.scale, options.shift}) {
    require(parameter.empty() || std::ssize(parameter) == width, "a norm's scale and shift need one value per column");
  }
  const auto loop = active_kernels<RowKernels>().normalize;
  fill_and_round(y.data(), {rows, width}, options.rounding, options.losses, [&](int64_t begin, int64_t end) {
    loop(options, centre, x.data() + begin * width, y.data() + begin * width, {end - begin, width});
  });
}

}  // namespace

void rms_norm(std::span<const float> x, std::span<float> y, int64_t width, const NormOptions& options) {
  normalize(x, y, width, options, false);
}

void layer_norm(std::span<const float> x, std::span<float> y, int64_t width, const NormOptions& options) {
  normalize(x, y, width, options, true);
}

}  // namespace pdiff::kernels
