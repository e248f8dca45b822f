#include "kernels/depthwise.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/gemm_kernels.h"
#include "kernels/window_kernels.h"
#include "kernels/work_queue.h"
#include "kernels/workspace.h"

// In general a channel is padded and split into one plane for each phase of the stride. Every tap then reads one of
// those planes at a fixed distance, so that a whole plane is filtered as one long line, whose margins are cropped
// afterwards.
namespace pdiff::kernels {
namespace {

/// The floats of padded input that are worked on at once, to stay in L1 with their results.
constexpr int64_t kChunk = 4096;

/// The window whose patches are those planes. An axis keeps a plane for each tap where that takes less room.
Window phases_of(Window window) {
  for (WindowAxis& axis : window.axes) {
    const int64_t reach = (axis.taps - 1) * axis.dilation;
    const int64_t length = axis.output + reach / axis.stride, count = std::min(axis.stride, reach + 1);
    if (length * count < axis.output * axis.taps) axis = {axis.input, length, count, axis.stride, 1, axis.pad};
  }
  return window;
}

/// The window that drops the margins of a filtered plane.
Window crop_of(const Window& window, const Window& phases) {
  Window crop;
  for (size_t i = 0; i < crop.axes.size(); ++i) crop.axes[i] = {phases.axes[i].output, window.axes[i].output};
  return crop;
}

/// Where a position lies in a plane, given its coordinate along each axis.
template <class Coordinate>
int64_t plane_offset(const Window& phases, const Coordinate& coordinate) {
  return (coordinate(0) * phases.axes[1].output + coordinate(1)) * phases.axes[2].output + coordinate(2);
}

void find_tap_offsets(const Window& window, const Window& phases, int64_t* offsets) {
  const auto& axes = window.axes;
  for (int64_t z = 0; z < axes[0].taps; ++z) {
    for (int64_t y = 0; y < axes[1].taps; ++y) {
      for (int64_t x = 0; x < axes[2].taps; ++x) {
        const int64_t tap[] = {z, y, x};
        int64_t plane = 0, shift[3] = {};
        for (int i = 0; i < 3; ++i) {
          const bool by_phase = phases.axes[i].output > axes[i].output;
          const int64_t reach = tap[i] * axes[i].dilation;
          plane = plane * phases.axes[i].taps + (by_phase ? reach % axes[i].stride : tap[i]);
          if (by_phase) shift[i] = reach / axes[i].stride;
        }
        *offsets++ = plane * phases.outputs() + plane_offset(phases, [&](int i) { return shift[i]; });
      }
    }
  }
}

/// Convolves `channels` adjacent channels with all their filters. Their results lie one after another.
void convolve_chunk(const Window& window, const float* input, int64_t channels, int64_t multiplier,
                    const float* filters, float* output) {
  const WindowKernels& kernels = active_kernels<WindowKernels>();
  const Window phases = phases_of(window);
  const int64_t plane = phases.outputs(), padded_size = phases.taps() * plane, taps = window.taps();
  const WorkspaceOf<float> padded(channels * padded_size + WindowKernels::kSlack);
  const WorkspaceOf<float> filtered(channels * multiplier * plane + WindowKernels::kSlack);
  const WorkspaceOf<int64_t> offsets(taps);
  find_tap_offsets(window, phases, offsets.data());
  kernels.gather(phases, input, {0, 0, channels * phases.taps(), plane}, padded.data());
  std::fill_n(padded.data() + channels * padded_size, WindowKernels::kSlack, 0.0F);

  const int64_t length = plane_offset(phases, [&](int i) { return window.axes[i].output - 1; }) + 1;
  for (int64_t channel = 0, f = 0; channel < channels; ++channel) {
    for (int64_t copy = 0; copy < multiplier; ++copy, ++f) {
      kernels.filter(padded.data() + channel * padded_size, offsets.data(), filters + f * taps, taps,
                     filtered.data() + f * plane, length);
    }
  }
  kernels.gather(crop_of(window, phases), filtered.data(), {0, 0, channels * multiplier, window.outputs()}, output);
}

}  // namespace

void convolve_depthwise(const DepthwiseConvolution& convolution, float* output, BlockSink epilogue) {
  const Window& window = convolution.window;
  const int64_t multiplier = convolution.multiplier, outputs = window.outputs(), taps = window.taps();
  if (convolution.images * convolution.channels * multiplier * outputs == 0) return;

  // Small planes go in groups, and large ones in bands along their outermost axis.
  const Window phases = phases_of(window);
  const size_t outer = window.axes[0].output > 1 ? 0 : window.axes[1].output > 1 ? 1 : 2;
  const int64_t padded_size = phases.taps() * phases.outputs(), lines = window.axes[outer].output;
  const int64_t margin = phases.axes[outer].output - lines;
  const int64_t bands = std::clamp<int64_t>(padded_size / kChunk, 1, std::max<int64_t>(lines / (4 * margin + 1), 1));
  const int64_t group = bands > 1 ? 1 : std::max<int64_t>(kChunk / (padded_size * multiplier), 1);
  const int64_t groups = divide_up(convolution.channels, group);

  const WindowKernels::PlaneFilter plane_filter = active_kernels<WindowKernels>().plane_filter(window);
  const float* input_end = convolution.input + convolution.images * convolution.channels * window.inputs();
  const auto convolve = [&](int64_t image, int64_t channel, int64_t band) {
    const int64_t channels = std::min(group, convolution.channels - channel), line = band * lines / bands;
    Window part = window;
    part.axes[outer].output = (band + 1) * lines / bands - line;
    part.axes[outer].pad -= line * part.axes[outer].stride;
    const float* input = convolution.input + (image * convolution.channels + channel) * window.inputs();
    const int64_t at_once = bands > 1 ? 1 : multiplier;
    for (int64_t copy = 0; copy < multiplier; copy += at_once) {
      const Block block{channel * multiplier + copy, line * (outputs / lines), channels * at_once, part.outputs()};
      const Matrix values =
          Matrix{output, outputs}.at(image * convolution.channels * multiplier + block.row, block.col);
      const float* filters = convolution.filters + block.row * taps;
      if (plane_filter == nullptr) {
        convolve_chunk(part, input, channels, at_once, filters, values.data);
      } else {
        for (int64_t f = 0; f < block.rows; ++f) {
          plane_filter(part, {input + f / at_once * window.inputs(), convolution.input, input_end}, filters + f * taps,
                       values.at(f, 0).data);
        }
      }
      if (epilogue) epilogue(image, block, values);
    }
  };

  const auto results = static_cast<double>(convolution.images * convolution.channels * multiplier * outputs);
  WorkQueue queue(convolution.images * groups * bands, threads_for(results * (1 + static_cast<double>(taps) / 8)));
  queue.run([&] {
    while (const WorkQueue::Run run = queue.take()) {
      for (int64_t task = run.begin; task < run.end; ++task) {
        convolve(task / (groups * bands), task / bands % groups * group, task % bands);
      }
    }
  });
}

}  // namespace pdiff::kernels
