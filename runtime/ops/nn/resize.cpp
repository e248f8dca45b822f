#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "runtime/ops/nn/interpolation.h"
#include "runtime/ops/nn/support.h"
#include "runtime/ops/nn/window.h"

namespace pdiff::nn {
namespace {

enum class Mapping {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  crop,
  half_pixel_nearest
};
enum class Nearest { prefer_floor, prefer_ceil, floor, ceil };

struct Method {
  Interpolation interpolation = Interpolation::nearest;
  Mapping mapping = Mapping::asymmetric;
  Nearest nearest = Nearest::floor;
  double cubic_slope = -0.75;
  bool antialias = false;
  bool exclude_outside = false;
  float extrapolation = 0;
};

struct ResizedAxis {
  int64_t axis = 0;
  int64_t input = 0;
  int64_t output = 0;
  // The scale is their ratio. Keeping both makes coordinates exact where they fall on a pixel or between two.
  double enlarged = 1;
  double original = 1;
  double roi_start = 0;
  double roi_end = 1;
};

/// Where an output lies in the input.
double source_of(const ResizedAxis& axis, Mapping mapping, int64_t output) {
  const auto x = static_cast<double>(output);
  const auto input = static_cast<double>(axis.input);
  const double length = input * axis.enlarged / axis.original;
  const double center = (x + 0.5) * axis.original / axis.enlarged;
  const double span = (axis.roi_end - axis.roi_start) * (input - 1);
  switch (mapping) {
    case Mapping::half_pixel: return center - 0.5;
    case Mapping::half_pixel_symmetric:
      return input / 2 * (1 - static_cast<double>(axis.output) / length) + center - 0.5;
    case Mapping::pytorch_half_pixel: return axis.output > 1 ? center - 0.5 : 0;
    case Mapping::align_corners: return axis.output > 1 ? x * (input - 1) / (length - 1) : 0;
    case Mapping::asymmetric: return x * axis.original / axis.enlarged;
    case Mapping::crop: return axis.roi_start * (input - 1) + (axis.output > 1 ? x * span / (length - 1) : span / 2);
    case Mapping::half_pixel_nearest: return center;
  }
  return 0;
}

/// Scales are float32, so 3 / 0.6 has to be rounded to float32 to land on 5.
int64_t nearest_index(double source, Nearest nearest, int64_t size) {
  constexpr double kExactInFloat = 1 << 22;
  const double x = std::abs(source) < kExactInFloat ? static_cast<float>(source) : source;
  const double index = nearest == Nearest::prefer_floor  ? std::ceil(x - 0.5)
                       : nearest == Nearest::prefer_ceil ? std::floor(x + 0.5)
                       : nearest == Nearest::floor       ? std::floor(x)
                                                         : std::ceil(x);
  return static_cast<int64_t>(std::clamp(index, 0.0, static_cast<double>(size - 1)));
}

Value resize_nearest(const Op& op, Value x, const ResizedAxis& axis, const Method& method) {
  Tensor indices(DType::i64, {axis.output});
  const int64_t repeats = axis.output / axis.input;
  bool repeats_evenly = axis.output % axis.input == 0;
  for (int64_t i = 0; i < axis.output; ++i) {
    const int64_t index = nearest_index(source_of(axis, method.mapping, i), method.nearest, axis.input);
    indices.values<int64_t>()[i] = index;
    repeats_evenly = repeats_evenly && index == i / repeats;
  }
  return repeats_evenly ? repeat_each(x, axis.axis, repeats)
                        : prim::gather(x, prim::constant(op.program(), indices), axis.axis);
}

/// The taps of output `i` are those from `starts[i]` up to `starts[i + 1]`.
struct Filter {
  std::vector<Tap> taps;
  std::vector<size_t> starts{0};
};

Filter filter_of(const ResizedAxis& axis, const Method& method) {
  const double squeeze = method.antialias ? std::min(axis.enlarged / axis.original, 1.0) : 1.0;
  const double reach = static_cast<double>(radius_of(method.interpolation)) / squeeze;
  const double limit = static_cast<double>(axis.input) + reach;
  Filter filter;
  for (int64_t output = 0; output < axis.output; ++output) {
    const double source = std::clamp(source_of(axis, method.mapping, output), -limit, limit);
    double total = 0;
    for (auto i = static_cast<int64_t>(std::ceil(source - reach)); static_cast<double>(i) < source + reach; ++i) {
      const double weight =
          filter_weight(method.interpolation, (static_cast<double>(i) - source) * squeeze, method.cubic_slope);
      const int64_t index = std::clamp<int64_t>(i, 0, axis.input - 1);
      if (weight == 0 || (method.exclude_outside && index != i)) continue;
      filter.taps.push_back({index, weight});
      total += weight;
    }
    for (size_t i = filter.starts.back(); i < filter.taps.size(); ++i) filter.taps[i].weight /= total;
    filter.starts.push_back(filter.taps.size());
  }
  return filter;
}

/// Filters the rows of a [rows, width] matrix.
template <class T>
void filter_rows(const Filter& filter, const T* x, T* y, int64_t width) {
  constexpr int64_t kLanes = 8;  // a fixed trip count, which compilers vectorize at -O2
  for (size_t output = 0; output + 1 < filter.starts.size(); ++output, y += width) {
    const std::span taps(filter.taps.data() + filter.starts[output], filter.taps.data() + filter.starts[output + 1]);
    const auto sum = [&]<int64_t lanes>(int64_t column) {
      std::array<T, lanes> sums{};
      for (const Tap& tap : taps) {
        for (int64_t i = 0; i < lanes; ++i) sums[i] += static_cast<T>(tap.weight) * x[tap.index * width + column + i];
      }
      std::ranges::copy(sums, y + column);
    };
    int64_t column = 0;
    for (; column + kLanes <= width; column += kLanes) sum.template operator()<kLanes>(column);
    for (; column < width; ++column) sum.template operator()<1>(column);
  }
}

Value resize_filtered(Value x, const ResizedAxis& axis, const Method& method) {
  Shape shape = x.shape();
  shape[axis.axis] = axis.output;
  const int64_t width = extent(x, axis.axis + 1);
  return prim::compute({x}, {x.dtype(), shape}, [=](std::span<const Tensor> in, std::span<Tensor> out) {
    const Filter filter = filter_of(axis, method);
    visit_float(in[0].dtype(), [&]<class T>(T) {
      for_each_channel(in[0].size() / (axis.input * width), axis.output * width, [&](int64_t i) {
        filter_rows(filter, in[0].values<T>().data() + i * axis.input * width,
                    out[0].values<T>().data() + i * axis.output * width, width);
      });
    });
  });
}

/// Replaces what a crop took from outside the input.
Value extrapolated(const Op& op, Value y, const ResizedAxis& axis, float value) {
  Tensor inside(DType::boolean, {axis.output});
  for (int64_t i = 0; i < axis.output; ++i) {
    const auto source = static_cast<float>(source_of(axis, Mapping::crop, i));
    inside.values<uint8_t>()[i] = source >= 0 && source <= static_cast<float>(axis.input - 1) ? 1 : 0;
  }
  return op.call("Where",
                 {along_axis(prim::constant(op.program(), inside), axis.axis, y.rank()), y, prim::scalar(y, value)});
}

/// One axis at a time, the last first, while the tensor is still small if it grows.
Value resized(const Op& op, std::vector<ResizedAxis> axes, const Method& method) {
  const Value x = op.input(0);
  const bool nearest = method.interpolation == Interpolation::nearest;
  const bool rounds = !nearest && !is_float(x.dtype());
  std::erase_if(axes,
                [](const ResizedAxis& a) { return a.enlarged == a.original && a.roi_start == 0 && a.roi_end == 1; });
  std::ranges::sort(axes, std::greater{}, &ResizedAxis::axis);
  Value y = rounds ? cast(op, x, DType::f64) : x;
  for (const ResizedAxis& axis : axes) {
    if (axis.output == 0) {
      y = prim::slice(y, axis.axis, 0, 0);
      continue;
    }
    require(axis.input > 0, "an empty axis cannot be resized to {}", axis.output);
    y = nearest ? resize_nearest(op, y, axis, method) : resize_filtered(y, axis, method);
  }
  for (const ResizedAxis& axis : axes) {
    if (method.mapping == Mapping::crop) y = extrapolated(op, y, axis, method.extrapolation);
  }
  if (!rounds) return y;
  const auto range = range_of(x.dtype());
  return range ? prim::narrow(prim::round(prim::widen(y), Rounding::to(*range)), x.dtype())
               : cast(op, op.call("Round", {y}), x.dtype());
}

std::vector<ResizedAxis> listed_axes(const Op& op, size_t values) {
  const Value x = op.input(0);
  Shape all(x.rank());
  std::ranges::iota(all, 0);
  std::vector<ResizedAxis> axes;
  for (const int64_t listed : op.node().get_ints("axes", all)) {
    const int64_t axis = resolve_axis(listed, x.rank());
    require(!std::ranges::contains(axes, axis, &ResizedAxis::axis), "axis {} is listed twice", axis);
    axes.push_back({axis, x.dim(axis)});
  }
  require(values == axes.size(), "{} axes need as many scales or sizes, not {}", axes.size(), values);
  return axes;
}

int64_t checked_size(double size) {
  require(size >= 0 && size <= INT32_MAX, "an axis cannot be resized to {}", size);
  return static_cast<int64_t>(size);
}

std::vector<ResizedAxis> axes_by_scale(const Op& op, const std::vector<double>& scales) {
  std::vector<ResizedAxis> axes = listed_axes(op, scales.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    require(scales[i] > 0, "a scale cannot be {}", scales[i]);
    axes[i].enlarged = scales[i];
    axes[i].output = scales[i] == 1 ? axes[i].input
                                    : checked_size(static_cast<float>(scales[i]) * static_cast<float>(axes[i].input));
  }
  return axes;
}

std::vector<ResizedAxis> axes_by_size(const Op& op, const std::vector<double>& sizes) {
  std::vector<ResizedAxis> axes = listed_axes(op, sizes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].output = checked_size(sizes[i]);
    axes[i].enlarged = sizes[i];
    axes[i].original = static_cast<double>(axes[i].input);
  }
  const size_t policy = choice(op.node(), "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0) return axes;
  const auto [least, most] =
      std::ranges::minmax(axes, {}, [](const ResizedAxis& a) { return a.enlarged / a.original; });
  for (ResizedAxis& axis : axes) {
    axis.enlarged = (policy == 1 ? least : most).enlarged;
    axis.original = (policy == 1 ? least : most).original;
    axis.output = checked_size(static_cast<double>(axis.input) * axis.enlarged / axis.original + 0.5);
  }
  return axes;
}

Interpolation interpolation_of(const Node& node) {
  return static_cast<Interpolation>(choice(node, "mode", {"nearest", "linear", "cubic"}));
}

void upsample(Op& op) {
  const auto* listed = op.node().find<std::vector<float>>("scales");
  const auto scales = listed != nullptr ? std::vector<double>(listed->begin(), listed->end()) : op.read_doubles(1);
  const Method method{interpolation_of(op.node())};
  require(
      method.interpolation != Interpolation::nearest || std::ranges::all_of(scales, [](double s) { return s >= 1; }),
      "shrinking by the nearest value is not defined before opset 11");
  op.set_output(resized(op, axes_by_scale(op, scales), method));
}

void resize(Op& op) {
  if (op.opset() < 11) return upsample(op);
  const Node& node = op.node();
  const Method method{
      interpolation_of(node),
      static_cast<Mapping>(choice(node, "coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"})),
      static_cast<Nearest>(choice(node, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
      node.get_float("cubic_coeff_a", -0.75F),
      node.get_int("antialias", 0) != 0,
      node.get_int("exclude_outside", 0) != 0,
      node.get_float("extrapolation_value", 0)};
  const auto given = [&](size_t index) { return op.optional_input(index) && op.input(index).size() > 0; };
  require(given(2) != given(3), "it needs either scales or sizes");
  std::vector<ResizedAxis> axes =
      given(2) ? axes_by_scale(op, op.read_doubles(2)) : axes_by_size(op, op.read_doubles(3));
  if (method.mapping == Mapping::crop) {
    const std::vector<double> roi = op.read_doubles(1);
    require(roi.size() == 2 * axes.size() && std::ranges::all_of(roi, [](double x) { return std::abs(x) < INT32_MAX; }),
            "roi must hold {} finite values", 2 * axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].roi_start = roi[i];
      axes[i].roi_end = roi[axes.size() + i];
    }
  }
  op.set_output(resized(op, axes, method));
}

const OpFamily kFamily{
    {"Resize", resize, like_input<0>, inputs_at(1, 2, 3)},
    {"Upsample", upsample, like_input<0>, inputs_at(1)},
};

}  // namespace
}  // namespace pdiff::nn
