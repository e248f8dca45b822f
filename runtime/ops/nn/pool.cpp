#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "kernels/depthwise.h"
#include "kernels/workspace.h"
#include "runtime/graph/convert.h"
#include "runtime/ops/nn/support.h"
#include "runtime/ops/nn/window.h"

namespace pdiff::nn {
namespace {

using kernels::Window;

Sliding pool_window(const Op& op) {
  return sliding_window(op.node(), spatial_dims(op.input(0)), op.node().get<Shape>("kernel_shape"));
}

/// Folds each window of each channel into one value, from `start`.
template <class T, class Fold>
void fold_windows(const Window& window, const Tensor& x, Tensor& y, T start, Fold fold) {
  for_each_channel(y.size() / window.outputs(), window.inputs(), [&](int64_t channel) {
    const T* image = x.values<T>().data() + channel * window.inputs();
    T* result = y.values<T>().data() + channel * window.outputs();
    std::fill_n(result, window.outputs(), start);
    for_each_run(window, [&](const Run& run) {
      fold(image + run.input, window.axes[2].stride, result + run.output, run.count);
    });
  });
}

template <class T>
void add_run(const T* from, int64_t stride, T* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += from[i * stride];
}

/// A NaN wins. Looking for it apart keeps branches out of the main loop.
template <class T>
void max_run(const T* from, int64_t stride, T* to, int64_t count) {
  bool any_nan = false;
  for (int64_t i = 0; i < count; ++i) {
    const T value = from[i * stride];
    to[i] = value > to[i] ? value : to[i];
    any_nan |= std::isnan(value);
  }
  for (int64_t i = 0; any_nan && i < count; ++i) {
    if (std::isnan(from[i * stride])) to[i] = from[i * stride];
  }
}

/// A convolution with ones, which adds in the same order as `add_run` and has a vectorized kernel.
void add_windows(const Window& window, const Tensor& x, Tensor& y) {
  const std::vector<float> ones(window.taps(), 1);
  kernels::convolve_depthwise({y.size() / window.outputs(), 1, 1, window, x.values<float>().data(), ones.data()},
                              y.values<float>().data());
}

void max_windows(const Window& window, const Tensor& x, Tensor& y) {
  const std::vector<TapRectangle> rectangles = tap_rectangles(window);
  const kernels::WindowAxis& width = window.axes[2];
  for_each_channel(y.size() / window.outputs(), window.inputs(), [&](int64_t channel) {
    const float* image = x.values<float>().data() + channel * window.inputs();
    float* result = y.values<float>().data() + channel * window.outputs();
    std::fill_n(result, window.outputs(), -std::numeric_limits<float>::infinity());
    const kernels::WorkspaceOf<float> scratch(window.outputs());
    for (const TapRectangle& rectangle : rectangles) {
      const kernels::Matrix taps{scratch.data(), rectangle.extent.cols};
      const kernels::Matrix maxima{result + rectangle.output, width.output};
      kernels::copy_tile({image + rectangle.input, window.axes[1].stride * width.input, width.stride}, taps,
                         rectangle.extent);
      kernels::binary_tile(BinaryOp::max, maxima, taps, maxima, rectangle.extent);
    }
  });
}

Value pooled(ReduceOp reduce, Value x, const Window& window, const Shape& shape) {
  require(is_float(x.dtype()), "cannot pool {}", name_of(x.dtype()));
  return prim::compute({x}, {x.dtype(), shape}, [=](std::span<const Tensor> in, std::span<Tensor> out) {
    constexpr int64_t kMostVectorizedTaps = 256;  // beyond that, skipping the padding matters more
    const bool sums = reduce == ReduceOp::sum;
    if (in[0].dtype() == DType::f32 && window.taps() <= kMostVectorizedTaps) {
      return (sums ? add_windows : max_windows)(window, in[0], out[0]);
    }
    visit_float(in[0].dtype(), [&]<class T>(T) {
      fold_windows<T>(window, in[0], out[0], sums ? 0 : -std::numeric_limits<T>::infinity(),
                      sums ? add_run<T> : max_run<T>);
    });
  });
}

Value pooled(ReduceOp reduce, Value x, const Sliding& sliding) {
  return pooled(reduce, x, sliding.window, joined(dims(x, 0, 2), sliding.output));
}

/// Where each maximum first occurs, as an index into the whole tensor.
Value max_indices(Value x, Value maxima, const Window& window, bool column_major) {
  return prim::compute(
      {x, maxima}, {DType::i64, maxima.shape()}, [=](std::span<const Tensor> in, std::span<Tensor> out) {
        const std::vector<double> values = to_doubles(in[0]);
        const std::vector<double> wanted = to_doubles(in[1]);
        const std::span indices = out[0].values<int64_t>();
        std::ranges::fill(indices, -1);
        const int64_t depth = window.axes[0].input;
        const int64_t height = window.axes[1].input;
        const int64_t width = window.axes[2].input;
        for_each_channel(out[0].size() / window.outputs(), window.inputs(), [&](int64_t channel) {
          for_each_run(window, [&](const Run& run) {
            for (int64_t i = 0; i < run.count; ++i) {
              const int64_t output = channel * window.outputs() + run.output + i;
              const int64_t at = run.input + i * window.axes[2].stride;
              const double value = values[channel * window.inputs() + at];
              if (indices[output] >= 0 || (value != wanted[output] && !std::isnan(value))) continue;
              const int64_t reversed = (at % width * height + at / width % height) * depth + at / width / height;
              indices[output] = channel * window.inputs() + (column_major ? reversed : at);
            }
          });
        });
      });
}

void max_pool(Op& op) {
  const DType dtype = op.input(0).dtype();
  const Value x = range_of(dtype) ? prim::widen(op.input(0)) : op.input(0);
  const Sliding sliding = pool_window(op);
  const Value y = pooled(ReduceOp::max, x, sliding);
  op.set_output(range_of(dtype) ? prim::narrow(y, dtype) : y);
  if (op.wants_output(1))
    op.set_output(1, max_indices(x, y, sliding.window, op.node().get_int("storage_order", 0) != 0));
}

DType max_pool_type(const Node& node, std::span<const DType> inputs, size_t output) {
  return output == 0 ? like_input<0>(node, inputs, output) : DType::i64;
}

void average_pool(Op& op) {
  const Value x = op.input(0);
  const Sliding sliding = pool_window(op);
  Window counted = sliding.window;
  Shape area;
  for (size_t i = 0; i < counted.axes.size(); ++i) {
    kernels::WindowAxis& axis = counted.axes[i];
    if (op.node().get_int("count_include_pad", 0) != 0) axis.input += std::exchange(axis.pad, 0) + sliding.end_pads[i];
    area.push_back(axis.input);
  }
  const Value counts = pooled(ReduceOp::sum, prim::broadcast(prim::scalar(x, 1), area), counted, sliding.output);
  op.set_output(op.call("Div", {pooled(ReduceOp::sum, x, sliding), counts}));
}

Value lp_norm(const Op& op, FunctionRef<Value(Value)> sum) {
  const Value x = op.input(0);
  const auto p = static_cast<double>(positive_attribute(op.node(), "p", 2));
  return op.call("Pow", {sum(op.call("Pow", {op.call("Abs", {x}), prim::scalar(x, p)})), prim::scalar(x, 1 / p)});
}

void lp_pool(Op& op) {
  op.set_output(lp_norm(op, [&](Value powers) { return pooled(ReduceOp::sum, powers, pool_window(op)); }));
}

Value reduce_channels(const Op& op, std::string_view reduction, Value x) {
  const Value y = reduce_last(op, reduction, prim::reshape(x, {x.dim(0), x.dim(1), extent(x, 2)}));
  return prim::reshape(y, joined(dims(x, 0, 2), Shape(x.rank() - 2, 1)));
}

void global_average_pool(Op& op) { op.set_output(reduce_channels(op, "ReduceMean", op.input(0))); }
void global_max_pool(Op& op) { op.set_output(reduce_channels(op, "ReduceMax", op.input(0))); }
void global_lp_pool(Op& op) {
  op.set_output(lp_norm(op, [&](Value powers) { return reduce_channels(op, "ReduceSum", powers); }));
}

/// The indices address the shape that the attributes give. A larger `output_shape` pads it at the ends.
void max_unpool(Op& op) {
  const Value x = op.input(0);
  const Value indices = with_shape(with_type(op.input(1), DType::i64, "the indices"), x.shape(), "the indices");
  const Sliding sliding = transposed_window(op.node(), spatial_dims(x), op.node().get<Shape>("kernel_shape"));
  const Shape shape = joined(dims(x, 0, 2), sliding.input);
  const Value zeros = prim::broadcast(prim::scalar(x, 0), {element_count(shape)});
  const Value flat =
      op.call("ScatterElements", {zeros, prim::reshape(indices, {x.size()}), prim::reshape(x, {x.size()})});
  Value y = prim::reshape(flat, shape);
  const Shape wanted = op.optional_input(2) ? op.read_ints(2) : shape;
  require(std::ranges::equal(wanted, shape, std::greater_equal{}), "output_shape {} does not hold shape {}",
          Listed{wanted}, Listed{shape});
  for (int64_t axis = 0; axis < y.rank(); ++axis) y = padded_to(y, axis, wanted[axis], 0);
  op.set_output(y);
}

void local_response_normalization(Op& op) {
  const Value x = op.input(0);
  const int64_t size = positive_attribute(op.node(), "size");
  Window across_channels;
  across_channels.axes[1] = {x.dim(1), x.dim(1), size, 1, 1, (size - 1) / 2};
  across_channels.axes[2] = {extent(x, 2), extent(x, 2)};
  const Value sums = pooled(ReduceOp::sum, op.call("Mul", {x, x}), across_channels, x.shape());
  const Value scaled = op.call("Mul", {sums, prim::scalar(x, double{op.node().get_float("alpha", 1e-4F)} / size)});
  const Value base = plus(op, scaled, prim::scalar(x, op.node().get_float("bias", 1)));
  op.set_output(op.call("Div", {x, op.call("Pow", {base, prim::scalar(x, op.node().get_float("beta", 0.75F))})}));
}

const OpFamily kFamily{
    {"MaxPool", max_pool, max_pool_type},
    {"AveragePool", average_pool},
    {"LpPool", lp_pool},
    {"GlobalAveragePool", global_average_pool},
    {"GlobalMaxPool", global_max_pool},
    {"GlobalLpPool", global_lp_pool},
    {"MaxUnpool", max_unpool, like_input<0>, inputs_at(1, 2)},
    {"LRN", local_response_normalization},
};

}  // namespace
}  // namespace pdiff::nn
