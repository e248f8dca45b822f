#include "kernels/patches.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/window_kernels.h"

namespace pdiff::kernels {

ConstMatrix gather_patches(const Window& window, const float* image, Block block, float* scratch) {
  const bool pointwise = std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad == 0 && axis.output == axis.input;
  });
  if (pointwise) return ConstMatrix{image, window.inputs()}.at(block.row, block.col);
  if (block.cols > 0) active_kernels<WindowKernels>().gather(window, image, block, scratch);
  return {scratch, block.cols};
}

}  // namespace pdiff::kernels
