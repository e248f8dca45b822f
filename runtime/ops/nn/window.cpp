#include "runtime/ops/nn/window.h"

#include <algorithm>
#include <utility>

#include "kernels/parallel.h"
#include "runtime/ops/nn/support.h"

namespace pdiff::nn {
namespace {

enum class AutoPad { none, valid, same_upper, same_lower };

AutoPad auto_pad_of(const Node& node) {
  if (node.get_string("auto_pad", "").empty()) return AutoPad::none;
  return static_cast<AutoPad>(choice(node, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

/// Bounded, so that no product of two sizes overflows.
Shape checked(Shape values, std::string_view name, size_t count, int64_t least) {
  require(values.size() == count, "'{}' must have {} values, not {}", name, count, values.size());
  for (const int64_t value : values) {
    require(value >= least && value <= INT32_MAX, "'{}' has the value {}, which is out of range", name, value);
  }
  return values;
}

Shape per_axis(const Node& node, std::string_view name, size_t count, int64_t least) {
  const Shape values = node.get_ints(name);
  return checked(values.empty() ? Shape(count, least) : values, name, count, least);
}

int64_t reach(const kernels::WindowAxis& axis) { return (axis.taps - 1) * axis.dilation + 1; }

/// Fills in what the attributes say, then lets `size_axis` settle each axis's sizes and its end padding.
Sliding build(const Node& node, const Shape& given, const Shape& kernel,
              FunctionRef<void(size_t, kernels::WindowAxis&, int64_t&)> size_axis) {
  const size_t rank = given.size();
  require(rank >= 1 && rank <= 3, "{} spatial axes are not supported, only 1 to 3", rank);
  checked(given, "spatial size", rank, 0);
  element_count(checked(kernel, "kernel_shape", rank, 1));
  const Shape strides = per_axis(node, "strides", rank, 1);
  const Shape dilations = per_axis(node, "dilations", rank, 1);
  const Shape pads = auto_pad_of(node) == AutoPad::none ? per_axis(node, "pads", 2 * rank, 0) : Shape(2 * rank, 0);
  Sliding sliding;
  for (size_t i = 0; i < rank; ++i) {
    kernels::WindowAxis& axis = sliding.window.axes[3 - rank + i];
    int64_t& end_pad = sliding.end_pads[3 - rank + i];
    axis = {given[i], given[i], kernel[i], strides[i], dilations[i], pads[i]};
    end_pad = pads[rank + i];
    require(reach(axis) <= INT32_MAX, "the dilated kernel is too large");
    size_axis(i, axis, end_pad);
    sliding.input.push_back(axis.input);
    sliding.output.push_back(axis.output);
  }
  element_count(sliding.input);
  element_count(sliding.output);
  return sliding;
}

void split_padding(int64_t total, AutoPad mode, kernels::WindowAxis& axis, int64_t& end_pad) {
  total = std::max<int64_t>(total, 0);
  axis.pad = mode == AutoPad::same_upper ? total / 2 : total - total / 2;
  end_pad = total - axis.pad;
}

/// The indices in [0, count) for which `start + index * step` lies in [low, high).
std::pair<int64_t, int64_t> indices_within(int64_t start, int64_t step, int64_t count, int64_t low, int64_t high) {
  return {start >= low ? 0 : divide_up(low - start, step),
          start >= high ? 0 : std::min(count, divide_up(high - start, step))};
}

/// The runs of outputs [begin, end) along one axis.
void list_runs(const kernels::WindowAxis& axis, int64_t begin, int64_t end, std::vector<Run>& runs) {
  runs.clear();
  const int64_t origin = begin * axis.stride - axis.pad;
  const auto taps = indices_within(origin, axis.dilation, axis.taps, (begin + 1 - end) * axis.stride, axis.input);
  for (int64_t tap = taps.first; tap < taps.second; ++tap) {
    const int64_t start = origin + tap * axis.dilation;
    const auto [first, last] = indices_within(start, axis.stride, end - begin, 0, axis.input);
    if (first < last) runs.push_back({tap, begin + first, start + first * axis.stride, last - first});
  }
}

template <class T>
void add_patches_of(const kernels::Window& window, const Tensor& patches, Tensor& images) {
  const int64_t stride = window.axes[2].stride;
  const int64_t outputs = window.outputs();
  for_each_channel(images.size() / window.inputs(), window.taps() * outputs, [&](int64_t channel) {
    const T* source = patches.values<T>().data() + channel * window.taps() * outputs;
    T* image = images.values<T>().data() + channel * window.inputs();
    std::fill_n(image, window.inputs(), T{0});
    for_each_run(window, [&](const Run& run) {
      const T* from = source + run.tap * outputs + run.output;
      T* to = image + run.input;
      for (int64_t i = 0, count = run.count, step = stride; i < count; ++i) to[i * step] += from[i];
    });
  });
}

}  // namespace

Shape spatial_dims(Value x) {
  require(x.rank() >= 3, "shape {} is not [batch, channels, ...] with a spatial axis", Listed{x.shape()});
  return dims(x, 2);
}

Sliding sliding_window(const Node& node, const Shape& input, const Shape& kernel) {
  const AutoPad mode = auto_pad_of(node);
  const bool round_up = node.get_int("ceil_mode", 0) != 0 && mode == AutoPad::none;
  return build(node, input, kernel, [&](size_t, kernels::WindowAxis& axis, int64_t& end_pad) {
    if (mode == AutoPad::same_upper || mode == AutoPad::same_lower) {
      axis.output = divide_up(axis.input, axis.stride);
      return split_padding((axis.output - 1) * axis.stride + reach(axis) - axis.input, mode, axis, end_pad);
    }
    const int64_t slack = axis.input + axis.pad + end_pad - reach(axis) + (round_up ? axis.stride - 1 : 0);
    require(slack >= 0, "kernel {} does not fit in the padded input {}", Listed{kernel}, Listed{input});
    axis.output = slack / axis.stride + 1;
    if (round_up && (axis.output - 1) * axis.stride >= axis.input + axis.pad) --axis.output;
  });
}

Sliding transposed_window(const Node& node, const Shape& output, const Shape& kernel) {
  const AutoPad mode = auto_pad_of(node);
  const Shape extra = per_axis(node, "output_padding", output.size(), 0);
  Shape wanted = node.get_ints("output_shape");
  if (wanted.size() == output.size() + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty()) checked(wanted, "output_shape", output.size(), 1);
  return build(node, output, kernel, [&](size_t i, kernels::WindowAxis& axis, int64_t& end_pad) {
    const int64_t full = (axis.output - 1) * axis.stride + reach(axis) + extra[i];
    if (!wanted.empty() || mode == AutoPad::same_upper || mode == AutoPad::same_lower) {
      axis.input = wanted.empty() ? axis.output * axis.stride : wanted[i];
      return split_padding(full - axis.input, mode, axis, end_pad);
    }
    axis.input = full - axis.pad - end_pad;
    require(axis.input >= 0, "the pads are larger than the output");
  });
}

void for_each_run(const kernels::Window& window, FunctionRef<void(const Run&)> visit) {
  constexpr int64_t kChunk = 512;  // keeps a long row in cache between its taps
  const auto& [depth, height, width] = window.axes;
  std::vector<Run> planes;
  std::vector<Run> rows;
  std::vector<Run> columns;
  for (int64_t x = 0; x < width.output; x += kChunk) {
    list_runs(width, x, std::min(x + kChunk, width.output), columns);
    for (int64_t z = 0; z < depth.output; ++z) {
      list_runs(depth, z, z + 1, planes);
      for (int64_t y = 0; y < height.output; ++y) {
        list_runs(height, y, y + 1, rows);
        for (const Run& plane : planes) {
          for (const Run& row : rows) {
            const int64_t tap = (plane.tap * height.taps + row.tap) * width.taps;
            const int64_t output = (z * height.output + y) * width.output;
            const int64_t input = (plane.input * height.input + row.input) * width.input;
            for (const Run& run : columns) visit({tap + run.tap, output + run.output, input + run.input, run.count});
          }
        }
      }
    }
  }
}

std::vector<TapRectangle> tap_rectangles(const kernels::Window& window) {
  const auto& [depth, height, width] = window.axes;
  std::array<std::vector<Run>, 3> runs;
  for (size_t i = 0; i < runs.size(); ++i) list_runs(window.axes[i], 0, window.axes[i].output, runs[i]);
  std::vector<TapRectangle> rectangles;
  for (const Run& planes : runs[0]) {
    for (int64_t z = 0; z < planes.count; ++z) {
      for (const Run& rows : runs[1]) {
        const int64_t output = ((planes.output + z) * height.output + rows.output) * width.output;
        const int64_t input = ((planes.input + z * depth.stride) * height.input + rows.input) * width.input;
        for (const Run& run : runs[2])
          rectangles.push_back({output + run.output, input + run.input, {rows.count, run.count}});
      }
    }
  }
  return rectangles;
}

void for_each_channel(int64_t count, int64_t work_per_channel, FunctionRef<void(int64_t)> body) {
  constexpr int64_t kWorkPerTask = 16384;
  kernels::parallel_for(count, 1 + kWorkPerTask / (work_per_channel + 1), [&](int64_t begin, int64_t end) {
    for (int64_t channel = begin; channel < end; ++channel) body(channel);
  });
}

Value add_patches(Value patches, int64_t batch, int64_t channels, const Sliding& sliding) {
  const DType dtype = patches.dtype();
  require(dtype == DType::f32 || dtype == DType::f64 || dtype == DType::i64, "{} is not supported", name_of(dtype));
  const kernels::Window window = sliding.window;
  require(patches.size() == element_count(Shape{batch, channels, window.taps(), window.outputs()}),
          "shape {} does not hold {} blocks of {} values", Listed{patches.shape()}, window.outputs(), window.taps());
  return prim::compute({patches}, {dtype, joined({batch, channels}, sliding.input)}, [=](auto in, auto out) {
    if (dtype == DType::f32) return add_patches_of<float>(window, in[0], out[0]);
    if (dtype == DType::f64) return add_patches_of<double>(window, in[0], out[0]);
    add_patches_of<int64_t>(window, in[0], out[0]);
  });
}

}  // namespace pdiff::nn
