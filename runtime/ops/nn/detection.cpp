#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "runtime/graph/convert.h"
#include "runtime/ops/nn/interpolation.h"
#include "runtime/ops/nn/support.h"
#include "runtime/ops/nn/window.h"

namespace pdiff::nn {
namespace {

struct RoiOptions {
  bool takes_max = false;
  bool half_pixel = false;
  float scale = 1;
  int64_t samples = 0;  // along each side of a bin; 0 for about one per pixel
};

using Neighbours = std::array<Tap, 2>;

/// For each bin along one side of a region, the two pixels around each of its samples.
std::vector<std::vector<Neighbours>> bin_samples(const RoiOptions& options, double from, double to, int64_t bins,
                                                 int64_t size) {
  constexpr int64_t kMostSamples = 1 << 14;
  const float start = static_cast<float>(from) * options.scale - (options.half_pixel ? 0.5F : 0);
  const float length = static_cast<float>(to) * options.scale - (options.half_pixel ? 0.5F : 0) - start;
  const float bin_size = (options.half_pixel ? length : std::max(length, 1.0F)) / static_cast<float>(bins);
  const float samples = options.samples > 0 ? static_cast<float>(options.samples) : std::ceil(bin_size);
  require(std::isfinite(length) && samples * static_cast<float>(bins) <= kMostSamples,
          "the region from {} to {} needs more than the limit of {} samples a side", from, to, kMostSamples);
  std::vector<std::vector<Neighbours>> result(bins);
  for (int64_t bin = 0; bin < bins; ++bin) {
    for (int64_t i = 0; static_cast<float>(i) < samples; ++i) {
      const float x = start + static_cast<float>(bin) * bin_size + (static_cast<float>(i) + 0.5F) * bin_size / samples;
      const double inside = x < -1 || x > static_cast<float>(size) ? 0 : 1;
      const double clamped = std::clamp<double>(x, 0, static_cast<double>(size - 1));
      const auto low = static_cast<int64_t>(clamped);
      const double fraction = clamped - static_cast<double>(low);
      result[bin].push_back({Tap{low, inside * (1 - fraction)}, Tap{std::min(low + 1, size - 1), inside * fraction}});
    }
  }
  return result;
}

/// In "max" mode ONNX takes the largest weighted corner, not the largest interpolated sample.
template <class T>
T pool_bin(bool takes_max, const T* image, int64_t width, const std::vector<Neighbours>& rows,
           const std::vector<Neighbours>& columns) {
  if (rows.empty() || columns.empty()) return 0;
  double result = takes_max ? -std::numeric_limits<double>::infinity() : 0;
  for (const Neighbours& row : rows) {
    for (const Neighbours& column : columns) {
      for (size_t corner = 0; corner < 4; ++corner) {
        const Tap y = row[corner / 2];
        const Tap x = column[corner % 2];
        const double part = y.weight * x.weight * image[y.index * width + x.index];
        result = !takes_max ? result + part : part > result || std::isnan(part) ? part : result;
      }
    }
  }
  return static_cast<T>(takes_max ? result : result / static_cast<double>(rows.size() * columns.size()));
}

template <class T>
void align_regions(const RoiOptions& options, std::span<const Tensor> in, Tensor& y) {
  const Shape& shape = in[0].shape();
  const std::vector<double> corners = to_doubles(in[1]);
  const std::vector<int64_t> images = to_ints(in[2]);
  const int64_t per_region = y.size() / std::ssize(images);
  for_each_channel(std::ssize(images), 16 * per_region, [&](int64_t region) {
    require(images[region] >= 0 && images[region] < shape[0], "batch index {} is out of range", images[region]);
    const double* box = &corners[4 * region];
    const auto rows = bin_samples(options, box[1], box[3], y.shape()[2], shape[2]);
    const auto columns = bin_samples(options, box[0], box[2], y.shape()[3], shape[3]);
    T* result = y.values<T>().data() + region * per_region;
    for (int64_t channel = 0; channel < shape[1]; ++channel) {
      const T* image = in[0].values<T>().data() + (images[region] * shape[1] + channel) * shape[2] * shape[3];
      for (const auto& row : rows) {
        for (const auto& column : columns) *result++ = pool_bin(options.takes_max, image, shape[3], row, column);
      }
    }
  });
}

void roi_align(Op& op) {
  const Node& node = op.node();
  const Value x = with_rank(op.input(0), 4, "the input");
  require(is_float(x.dtype()) && extent(x, 2) > 0, "cannot sample {} of shape {}", name_of(x.dtype()),
          Listed{x.shape()});
  const int64_t regions = with_rank(op.input(2), 1, "batch_indices").size();
  const RoiOptions options{
      choice(node, "mode", {"avg", "max"}) == 1,
      op.opset() >= 16 && choice(node, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0,
      node.get_float("spatial_scale", 1), node.get_int("sampling_ratio", 0)};
  const Shape shape{regions, x.dim(1), positive_attribute(node, "output_height", 1),
                    positive_attribute(node, "output_width", 1)};
  op.set_output(prim::compute({x, with_shape(op.input(1), {regions, 4}, "rois"), op.input(2)}, {x.dtype(), shape},
                              [=](std::span<const Tensor> in, std::span<Tensor> out) {
                                visit_float(in[0].dtype(), [&]<class T>(T) { align_regions<T>(options, in, out[0]); });
                              }));
}

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  Box(const float* values, bool centered) {
    for (size_t i = 0; i < 2; ++i) {
      low[i] = centered ? values[i] - values[i + 2] / 2 : std::min(values[i], values[i + 2]);
      high[i] = centered ? values[i] + values[i + 2] / 2 : std::max(values[i], values[i + 2]);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// Intersection over union.
  float overlap(const Box& other) const {
    float shared = 1;
    for (size_t i = 0; i < 2; ++i)
      shared *= std::max(std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]), 0.0F);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }
};

void non_max_suppression(Op& op) {
  const Shape shape = with_rank(float_input(op, 1), 3, "the scores").shape();
  const Tensor boxes = prim::read(with_shape(float_input(op, 0), {shape[0], shape[2], 4}, "the boxes"));
  const Tensor scores = prim::read(op.input(1));
  const auto setting = [&](size_t index, double fallback) {
    return op.optional_input(index) && op.input(index).size() > 0 ? op.read_doubles(index)[0] : fallback;
  };
  const double most_boxes = setting(2, 0);
  const double most_overlap = setting(3, 0);
  const double least_score = setting(4, -std::numeric_limits<double>::infinity());
  const bool centered = op.node().get_int("center_point_box", 0) != 0;
  Shape selected;
  for (int64_t row = 0; scores.size() > 0 && row < shape[0] * shape[1]; ++row) {
    const float* score = scores.values<float>().data() + row * shape[2];
    Shape candidates;
    for (int64_t i = 0; i < shape[2]; ++i) {
      if (score[i] > least_score) candidates.push_back(i);
    }
    std::ranges::sort(candidates,
                      [&](int64_t a, int64_t b) { return score[a] > score[b] || (score[a] == score[b] && a < b); });
    std::vector<Box> kept;
    for (const int64_t i : candidates) {
      if (static_cast<double>(kept.size()) >= most_boxes) break;
      const Box box(boxes.values<float>().data() + (row / shape[1] * shape[2] + i) * 4, centered);
      if (std::ranges::any_of(kept, [&](const Box& other) { return box.overlap(other) > most_overlap; })) continue;
      kept.push_back(box);
      for (const int64_t index : {row / shape[1], row % shape[1], i}) selected.push_back(index);
    }
  }
  op.set_output(prim::reshape(int_vector(op, selected), {std::ssize(selected) / 3, 3}));
}

const OpFamily kFamily{
    {"RoiAlign", roi_align, like_input<0>, inputs_at(2)},
    {"NonMaxSuppression", non_max_suppression, always<DType::i64>, inputs_at(2)},
};

}  // namespace
}  // namespace pdiff::nn
