#include "runtime/ops/nn/conv.h"

#include <algorithm>

#include "kernels/depthwise.h"
#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/support.h"
#include "runtime/ops/nn/window.h"

namespace pdiff::nn {
namespace {

using kernels::Summation;

Value convolve_channels(Value x, Value filters, const kernels::Window& window, const Shape& shape) {
  const kernels::DepthwiseConvolution sizes{x.dim(0), x.dim(1), filters.dim(0) / x.dim(1), window};
  const auto convolve = [=](std::span<const Tensor> in, float* result, kernels::BlockSink finish) {
    kernels::DepthwiseConvolution convolution = sizes;
    convolution.input = in[0].values<float>().data();
    convolution.filters = in[1].values<float>().data();
    kernels::convolve_depthwise(convolution, result, finish);
  };
  return prim::reshape(prim::compute_blocks({x, filters}, {shape[0], shape[1], window.outputs()}, convolve), shape);
}

/// The patch matrices of a float64 convolution, whole: [batch, channels, taps, outputs].
Value float64_patches(Value x, const kernels::Window& window) {
  const Shape shape{x.dim(0), x.dim(1), window.taps(), window.outputs()};
  return prim::compute({x}, {DType::f64, shape}, [=](std::span<const Tensor> in, std::span<Tensor> out) {
    std::ranges::fill(out[0].values<double>(), 0.0);
    for_each_channel(shape[0] * shape[1], shape[2] * shape[3], [&](int64_t channel) {
      const double* image = in[0].values<double>().data() + channel * window.inputs();
      for_each_run(window, [&](const Run& run) {
        double* to = out[0].values<double>().data() + (channel * shape[2] + run.tap) * shape[3] + run.output;
        for (int64_t i = 0; i < run.count; ++i) to[i] = image[run.input + i * window.axes[2].stride];
      });
    });
  });
}

/// The spatial axes of `x`, and one more.
Shape spatial_axes_and(Value x, int64_t axis) {
  Shape axes{axis};
  for (int64_t i = 2; i < x.rank(); ++i) axes.push_back(i);
  return axes;
}

/// One scale for each of `channels` channels, from a scale per group or a single one.
Value per_channel(Value scale, int64_t channels) {
  return scale.dim(1) <= 1 ? scale : repeat_each(scale, 1, channels / scale.dim(1));
}

Value convolution(const Op& op) {
  const Value x = op.input(0);
  const Value filters = op.input(1);
  kernel_of(op.node(), x, filters);
  // A filter that reads one channel does not sum across channels, which may then have a scale each.
  const Shape x_summed = spatial_axes_and(x, filters.dim(1) == 1 ? 2 : 1);
  const Factors factors = choose_factors(op.node(), filters, spatial_axes_and(filters, 1), x, x_summed);
  Value y = convolve(op, factors.b, factors.a, factors.summation, DType::f32);
  if (factors.a_scale) y = y * (along_axis(factors.a_scale, 1, y.rank()) * per_channel(factors.b_scale, y.dim(1)));
  return plus_channel_bias(op, y, op.optional_input(2));
}

void conv(Op& op) { op.set_output(convolution(op)); }

void fused_conv(Op& op) {
  const Value y = convolution(op);
  const auto* parameters = op.node().find<std::vector<float>>("activation_params");
  op.set_output(activate(op, op.node().get_string("activation", "Identity"),
                         plus(op, y, with_shape(op.optional_input(3), y.shape(), "Z")),
                         parameters != nullptr ? *parameters : std::vector<float>{}));
}

void conv_transpose(Op& op) {
  const Value x = op.input(0);
  const Value filters = op.input(1);
  const Sliding sliding = transposed_window(op.node(), spatial_dims(x), kernel_of(op.node(), x, filters));
  const int64_t groups = positive_attribute(op.node(), "group", 1);
  require(filters.dim(0) == x.dim(1) && x.dim(1) % groups == 0,
          "filters of shape {} in {} groups do not fit {} channels", Listed{filters.shape()}, groups, x.dim(1));
  const Factors factors = choose_factors(op.node(), filters, spatial_axes_and(filters, 0), x, spatial_axes_and(x, 1));
  const int64_t depth = x.dim(1) / groups;
  const Value left = prim::swap_axes(prim::reshape(factors.a, {groups, depth, extent(filters, 1)}), 1, 2);
  const Value right = prim::reshape(factors.b, {x.dim(0), groups, depth, extent(x, 2)});
  const DType sums = factors.a_scale ? DType::i64 : DType::f32;
  const Value patches =
      x.dtype() == DType::f32 ? prim::matmul(left, right, factors.summation, sums) : general_product(left, right);
  Value y = add_patches(patches, x.dim(0), groups * filters.dim(1), sliding);
  if (factors.summation.kind == Summation::Kind::narrow) y = prim::round(y, Rounding::to(factors.summation.format));
  if (factors.a_scale) {
    const Value scales =
        prim::broadcast(prim::reshape(factors.a_scale, {1, factors.a_scale.size()}), {groups, filters.dim(1)});
    y = prim::widen(y) * (along_axis(scales, 1, y.rank()) * factors.b_scale);
  }
  op.set_output(plus_channel_bias(op, y, op.optional_input(2)));
}

void col2im(Op& op) {
  const Value x = with_rank(op.input(0), 3, "the input");
  const Sliding sliding = sliding_window(op.node(), op.read_ints(1), op.read_ints(2));
  const int64_t channels = x.dim(1) / sliding.window.taps();
  with_shape(x, {x.dim(0), channels * sliding.window.taps(), sliding.window.outputs()}, "the input");
  const Value wide = is_integer(x.dtype()) ? cast(op, x, DType::i64) : x;
  op.set_output(cast(op, add_patches(wide, x.dim(0), channels, sliding), x.dtype()));
}

void causal_conv_with_state(Op& op) {
  const Value x = with_rank(op.input(0), 3, "the input");
  const Value filters = with_shape(op.input(1), {x.dim(1), 1, op.input(1).dim(-1)}, "the filters");
  const int64_t dilation = positive_attribute(op.node(), "dilation", 1);
  require(filters.dim(2) >= 1 && filters.dim(2) <= INT32_MAX, "a kernel cannot have {} taps", filters.dim(2));
  const Shape state{x.dim(0), x.dim(1), (filters.dim(2) - 1) * dilation};
  const Value past = with_shape(op.optional_input(3), state, "past_state");
  const Value samples = concat({past ? past : prim::broadcast(prim::scalar(x, 0), state), x}, 2);
  op.set_output(1, prim::slice(samples, 2, x.dim(2), state[2]));
  const bool silu = choice(op.node(), "activation", {"none", "silu", "swish"}) != 0;
  if (x.size() == 0) return op.set_output(x);
  const Value y = op.call("Conv", {samples, filters, op.optional_input(2)},
                          {{"group", x.dim(1)},
                           {"dilations", Shape{dilation}},
                           {std::string(kAccumulatorAttribute), op.node().get_string(kAccumulatorAttribute, "fp32")}});
  op.set_output(silu ? prim::unary(UnaryOp::silu, y) : y);
}

const OpFamily kFamily{
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
    {"CausalConvWithState", causal_conv_with_state},
    {"Col2Im", col2im, like_input<0>, inputs_at(1, 2)},
    {"com.microsoft::FusedConv", fused_conv},
};

}  // namespace

Shape kernel_of(const Node& node, Value x, Value filters) {
  spatial_dims(x);
  with_rank(with_type(filters, x.dtype(), "the filters"), x.rank(), "the filters");
  Shape kernel = dims(filters, 2);
  const Shape declared = node.get_ints("kernel_shape", kernel);
  require(declared == kernel, "kernel_shape is {}, but the filters are {}", Listed{declared}, Listed{kernel});
  return kernel;
}

int64_t groups_of(const Node& node, Value x, Value filters) {
  const int64_t groups = positive_attribute(node, "group", 1);
  require(x.dim(1) % groups == 0 && filters.dim(1) == x.dim(1) / groups && filters.dim(0) % groups == 0,
          "filters of shape {} in {} groups do not fit {} channels", Listed{filters.shape()}, groups, x.dim(1));
  return groups;
}

Value convolve(const Op& op, Value x, Value filters, const Summation& summation, DType result) {
  require(is_float(x.dtype()), "cannot convolve {}", name_of(x.dtype()));
  const Sliding sliding = sliding_window(op.node(), spatial_dims(x), kernel_of(op.node(), x, filters));
  const kernels::Window window = sliding.window;
  const int64_t groups = groups_of(op.node(), x, filters);
  const Shape shape = joined({x.dim(0), filters.dim(0)}, sliding.output);
  const int64_t depth = extent(filters, 1);
  const Shape grouped{x.dim(0), groups, filters.dim(0) / groups, depth};
  const Value rows = prim::reshape(filters, {1, groups, grouped[2], depth});
  if (x.dtype() == DType::f64) {
    const Value patches = prim::reshape(float64_patches(x, window), {x.dim(0), groups, depth, window.outputs()});
    return prim::reshape(general_product(rows, patches), shape);
  }

  // The packed product pays off only when enough filters share each patch.
  constexpr int64_t kMostDepthwiseFilters = 3;
  const bool plain_sum = summation.kind == Summation::Kind::float32 ||
                         (summation.kind == Summation::Kind::exact && fits_float32(summation, depth));
  if (filters.dim(1) == 1 && grouped[2] <= kMostDepthwiseFilters && plain_sum && result == DType::f32) {
    return convolve_channels(x, filters, window, shape);
  }
  const int64_t group_size = filters.dim(1) * window.inputs();
  const auto patches = [=](const float* source, int64_t batch, kernels::Block block, float* scratch) {
    return kernels::gather_patches(window, source + batch * group_size, block, scratch);
  };
  const Value y = prim::matmul_patches(prim::broadcast(rows, grouped), x, window.outputs(), patches, summation, result);
  return prim::reshape(y, shape);
}

Value plus_channel_bias(const Op& op, Value y, Value bias) {
  with_shape(with_type(bias, y.dtype(), "the bias"), {y.dim(1)}, "the bias");
  return plus(op, y, along_axis(bias, 1, y.rank()));
}

}  // namespace pdiff::nn
