// Operators that read an image between its pixels.

#include <algorithm>
#include <cmath>

#include "runtime/ops/nn/conv.h"
#include "runtime/ops/nn/interpolation.h"
#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/support.h"
#include "runtime/ops/nn/window.h"

namespace pdiff::nn {
namespace {

enum class Padding { zeros, border, reflection };

struct Sampler {
  Interpolation interpolation = Interpolation::linear;
  Padding padding = Padding::zeros;
  bool align_corners = false;

  /// The pixel that stands in for one outside the image, or itself where zeros do.
  double padded(double x, int64_t size) const {
    const auto last = static_cast<double>(size - 1);
    const double margin = align_corners ? 0 : 0.5;
    if (padding == Padding::zeros || (x >= -margin && x <= last + margin)) return x;
    if (padding == Padding::border || last + margin == 0) return std::clamp(x, 0.0, last);
    return std::abs(std::remainder(x + margin, 2 * (last + 2 * margin))) - margin;
  }

  /// Extends taps over the earlier axes by one more axis.
  void extend(const std::vector<Tap>& taps, double x, int64_t size, std::vector<Tap>& extended) const {
    constexpr double kFar = 1e15;

    extended.clear();
    if (std::isnan(x)) return extended.push_back({0, x});
    x = std::clamp(interpolation == Interpolation::nearest ? std::nearbyint(x) : x, -kFar, kFar);
    for (int64_t step = 1 - radius_of(interpolation); step <= radius_of(interpolation); ++step) {
      const double pixel = std::floor(x) + static_cast<double>(step);
      const double weight = filter_weight(interpolation, pixel - x);
      const auto index = static_cast<int64_t>(padded(pixel, size));
      if (weight == 0 || index < 0 || index >= size) continue;
      for (const Tap& tap : taps) extended.push_back({tap.index * size + index, tap.weight * weight});
    }
  }
};

template <class T>
void sample_points(const Sampler& sampler, const Tensor& x, const Tensor& points, Tensor& y) {
  constexpr int64_t kChunk = 64;  // points whose taps are worked out once for all channels
  const int64_t channels = y.shape()[1];
  const int64_t count = y.shape()[2];
  const int64_t chunks = divide_up(count, kChunk);
  const std::span sizes = std::span(x.shape()).subspan(2);
  const int64_t area = element_count(sizes);
  for_each_channel(y.shape()[0] * chunks, kChunk * channels, [&](int64_t task) {
    const int64_t image = task / chunks;
    const int64_t first = task % chunks * kChunk;
    std::vector<std::vector<Tap>> taps(std::min(kChunk, count - first), {Tap{0, 1}});
    std::vector<Tap> extended;
    const T* coordinate = points.values<T>().data() + (image * count + first) * std::ssize(sizes);
    for (std::vector<Tap>& of_point : taps) {
      for (const int64_t size : sizes) {
        sampler.extend(of_point, *coordinate++, size, extended);
        of_point.swap(extended);
      }
    }
    for (int64_t plane = image * channels; plane < (image + 1) * channels; ++plane) {
      const T* pixels = x.values<T>().data() + plane * area;
      T* result = y.values<T>().data() + plane * count + first;
      for (const std::vector<Tap>& of_point : taps) {
        double sum = 0;
        for (const Tap& tap : of_point) sum += tap.weight * pixels[tap.index];
        *result++ = static_cast<T>(sum);
      }
    }
  });
}

/// [batch, channels, points], from [batch, points, axes] coordinates in pixels.
Value sampled(const Sampler& sampler, Value x, Value points) {
  require(is_float(x.dtype()) && extent(x, 2) > 0, "cannot sample {} of shape {}", name_of(x.dtype()),
          Listed{x.shape()});
  with_shape(with_type(points, x.dtype(), "the coordinates"), {x.dim(0), points.dim(1), x.rank() - 2},
             "the coordinates");
  return prim::compute({x, points}, {x.dtype(), {x.dim(0), x.dim(1), points.dim(1)}},
                       [=](std::span<const Tensor> in, std::span<Tensor> out) {
                         visit_float(in[0].dtype(),
                                     [&]<class T>(T) { sample_points<T>(sampler, in[0], in[1], out[0]); });
                       });
}

void grid_sample(Op& op) {
  const Node& node = op.node();
  const size_t mode = choice(node, "mode", {"linear", "cubic", "nearest", "bilinear", "bicubic"});
  const Sampler sampler{static_cast<Interpolation>((mode + 1) % 3),
                        static_cast<Padding>(choice(node, "padding_mode", {"zeros", "border", "reflection"})),
                        node.get_int("align_corners", 0) != 0};
  const Value x = op.input(0);
  const Shape sizes = spatial_dims(x);
  require(sizes.size() <= 4, "{} spatial axes are not supported, only 1 to 4", sizes.size());
  const Value grid = cast(op, with_rank(op.input(1), x.rank(), "the grid"), x.dtype());
  const int64_t axes = grid.dim(-1);
  require(axes == std::ssize(sizes), "the grid has {} coordinates for {} axes", axes, sizes.size());
  // The grid lists the last axis first, and runs from -1 to 1.
  const Value points =
      prim::slice(prim::reshape(grid, {grid.dim(0), extent(grid, 1, grid.rank() - 1), axes}), 2, axes - 1, axes, -1);
  const Value lengths =
      plus(op, cast(op, int_vector(op, sizes), x.dtype()), prim::scalar(x, sampler.align_corners ? -1 : 0));
  const Value doubled = plus(op, op.call("Mul", {plus(op, points, prim::scalar(x, 1)), lengths}),
                             prim::scalar(x, sampler.align_corners ? 0 : -1));
  const Value y = sampled(sampler, x, op.call("Mul", {doubled, prim::scalar(x, 0.5)}));
  op.set_output(prim::reshape(y, joined(dims(x, 0, 2), dims(grid, 1, grid.rank() - 1))));
}

/// A vector along one axis of `shape`, as a column with a row for each of its elements.
Value coordinate_column(Value vector, int64_t axis, const Shape& shape) {
  return prim::reshape(prim::broadcast(along_axis(vector, axis, std::ssize(shape)), shape), {element_count(shape), 1});
}

void affine_grid(Op& op) {
  const Value theta = op.input(0);
  const Shape size = op.read_ints(1);
  require(size.size() == 4 || size.size() == 5, "size must have 4 or 5 values, not {}", size.size());
  const Shape area(size.begin() + 2, size.end());
  const int64_t axes = std::ssize(area);
  with_shape(theta, {size[0], axes, axes + 1}, "theta");
  const bool align_corners = op.node().get_int("align_corners", 0) != 0;
  std::vector<Value> columns;
  for (int64_t axis = axes - 1; axis >= 0; --axis) {
    const auto length = static_cast<double>(area[axis]);
    const Value twice =
        plus(op, cast(op, positions(op, area[axis]) * 2, theta.dtype()), prim::scalar(theta, align_corners ? 0 : 1));
    const Value unit = op.call("Div", {twice, prim::scalar(theta, align_corners ? std::max(length - 1, 1.0) : length)});
    columns.push_back(coordinate_column(plus(op, unit, prim::scalar(theta, -1)), axis, area));
  }
  columns.push_back(prim::broadcast(prim::scalar(theta, 1), columns[0].shape()));
  const Value grid = matrix_product(op, prim::concat(columns, 1), prim::swap_axes(theta, 1, 2));
  op.set_output(prim::reshape(grid, joined(joined({size[0]}, area), {axes})));
}

/// Where each tap of each output lies before its offset: [taps * outputs, axes].
Value window_points(const Op& op, const Sliding& sliding, const Shape& kernel) {
  const int64_t axes = std::ssize(kernel);
  const Shape shape = joined(kernel, sliding.output);
  std::vector<Value> columns;
  for (int64_t i = 0; i < axes; ++i) {
    const kernels::WindowAxis& axis = sliding.window.axes[3 - axes + i];
    const Value taps = positions(op, axis.taps) * static_cast<double>(axis.dilation);
    const Value starts = positions(op, axis.output) * static_cast<double>(axis.stride) -
                         prim::scalar(taps, static_cast<double>(axis.pad));
    columns.push_back(coordinate_column(taps, i, shape) + coordinate_column(starts, axes + i, shape));
  }
  return prim::concat(columns, 1);
}

void deform_conv(Op& op) {
  const Value x = op.input(0);
  const Value filters = op.input(1);
  const Shape kernel = kernel_of(op.node(), x, filters);
  const Sliding sliding = sliding_window(op.node(), spatial_dims(x), kernel);
  const int64_t groups = groups_of(op.node(), x, filters);
  const int64_t offset_groups = positive_attribute(op.node(), "offset_group", 1);
  require(x.dim(1) % offset_groups == 0, "{} channels do not split into {} offset groups", x.dim(1), offset_groups);
  const int64_t batch = x.dim(0);
  const int64_t axes = std::ssize(kernel);
  const int64_t taps = sliding.window.taps();
  const int64_t outputs = sliding.window.outputs();
  const int64_t images = element_count(Shape{batch, offset_groups});
  const auto per_tap = [&](Value given, int64_t values, std::string_view what) {
    with_shape(given, joined({batch, element_count(Shape{offset_groups, taps, values})}, sliding.output), what);
    return prim::reshape(prim::swap_axes(prim::reshape(given, {images, taps, values, outputs}), 2, 3),
                         {images, taps * outputs, values});
  };
  const Value offsets = per_tap(op.input(2), axes, "the offset");
  const Value points = plus(op, offsets, cast(op, window_points(op, sliding, kernel), x.dtype()));
  Value patches = sampled({}, prim::reshape(x, joined({images, x.dim(1) / offset_groups}, sliding.input)), points);
  if (op.optional_input(4))
    patches = op.call("Mul", {patches, prim::swap_axes(per_tap(op.input(4), 1, "the mask"), 1, 2)});
  const int64_t depth = extent(filters, 1);
  const Value y = matrix_product(op, prim::reshape(filters, {groups, filters.dim(0) / groups, depth}),
                                 prim::reshape(patches, {batch, groups, depth, outputs}));
  op.set_output(
      plus_channel_bias(op, prim::reshape(y, joined({batch, filters.dim(0)}, sliding.output)), op.optional_input(3)));
}

const OpFamily kFamily{
    {"GridSample", grid_sample},
    {"AffineGrid", affine_grid, like_input<0>, inputs_at(1)},
    {"DeformConv", deform_conv},
    {"com.microsoft::GridSample", grid_sample},
};

}  // namespace
}  // namespace pdiff::nn
