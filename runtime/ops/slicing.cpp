#include <algorithm>

#include "runtime/ops/arguments.h"
#include "runtime/ops/wide_loops.h"

namespace pdiff {
namespace {

void concat(Op& op) {
  std::vector<Value> parts{op.input(0)};
  for (size_t i = 1; i < op.input_count(); ++i) parts.push_back(op.input(i));
  op.set_output(prim::concat(parts, resolve_axis(op.node().get<int64_t>("axis"), parts[0].rank())));
}

std::vector<int64_t> even_parts(const Op& op, int64_t length) {
  const auto count = static_cast<int64_t>(op.output_count());
  require(count > 0 && op.node().get_int("num_outputs", count) == count, "'num_outputs' differs from the {} outputs",
          count);
  const int64_t part = (length + count - 1) / count;
  std::vector<int64_t> sizes(count, part);
  sizes.back() = length - part * (count - 1);
  require(op.node().has("num_outputs") ? sizes.back() >= 0 : sizes.back() == part,
          "cannot split an axis of size {} into {} parts", length, count);
  return sizes;
}

void split(Op& op) {
  const Value x = op.input(0);
  const int64_t axis = resolve_axis(op.node().get_int("axis", 0), x.rank());
  const int64_t length = x.dim(axis);
  auto sizes = args::ints(op, 1, "split").value_or(std::vector<int64_t>{});
  if (sizes.empty()) sizes = even_parts(op, length);
  require(sizes.size() == op.output_count(), "{} sizes do not fit {} outputs", sizes.size(), op.output_count());
  int64_t start = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t rest = length - start;
    require(sizes[i] >= 0 && (i + 1 < sizes.size() ? sizes[i] <= rest : sizes[i] == rest),
            "cannot split an axis of size {} into {}", length, Listed{sizes});
    op.set_output(i, prim::slice(x, axis, start, sizes[i]));
    start += sizes[i];
  }
}

Value slice_clamped(Value x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  require(step != 0, "the step is 0");
  const int64_t length = x.dim(axis);
  if (length == 0) return x;
  if (start < 0) start += length;
  if (end < 0) end += length;
  step = std::clamp(step, -length, length);
  const int64_t last = step > 0 ? length : length - 1;
  start = std::clamp<int64_t>(start, 0, last);
  end = std::clamp<int64_t>(end, step > 0 ? 0 : -1, last);
  const int64_t count = (end - start + step + (step > 0 ? -1 : 1)) / step;
  return count > 0 ? prim::slice(x, axis, start, count, step) : prim::slice(x, axis, 0, 0);
}

void slice(Op& op) {
  Value x = op.input(0);
  const auto starts = args::ints(op, 1, "starts");
  const auto ends = args::ints(op, 2, "ends");
  if (!starts || !ends) fail("the starts or the ends are missing");
  const size_t count = starts->size();
  const auto axes = args::resolve_axes(args::ints(op, 3, "axes").value_or(args::all_axes(count)), x.rank());
  const auto steps = args::ints(op, 4, "steps").value_or(std::vector<int64_t>(count, 1));
  require(ends->size() == count && axes.size() == count && steps.size() == count,
          "the starts, ends, axes and steps differ in length");
  for (size_t i = 0; i < count; ++i) x = slice_clamped(x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  op.set_output(x);
}

enum class PadMode { constant, reflect, edge, wrap };

/// The element that stands at a position outside [0, length).
int64_t source_of(PadMode mode, int64_t position, int64_t length) {
  if (mode == PadMode::edge || length == 1) return std::clamp<int64_t>(position, 0, length - 1);
  const int64_t period = mode == PadMode::wrap ? length : 2 * (length - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < length ? phase : period - phase;
}

/// The `count` positions from `start` on, which lie outside the axis.
Value border(Value x, int64_t axis, int64_t start, int64_t count, PadMode mode, Value fill) {
  if (mode == PadMode::constant) return prim::broadcast(fill, args::with_dim(x.shape(), axis, count));
  const int64_t length = x.dim(axis);
  require(length > 0, "an empty axis can only be padded with a constant");
  Tensor sources(DType::i64, {count});
  for (int64_t i = 0; i < count; ++i) sources.values<int64_t>()[i] = source_of(mode, start + i, length);
  return prim::gather(x, prim::constant(x.program(), std::move(sources)), axis);
}

/// Negative amounts crop. Only what is left can be reflected or repeated.
Value pad_axis(Value x, int64_t axis, int64_t before, int64_t after, PadMode mode, Value fill) {
  const int64_t length = x.dim(axis);
  const int64_t total = args::checked_add(args::checked_add(length, before), after);
  require(total >= 0, "cannot pad an axis of size {} by {} and {}", length, before, after);
  if (before < 0 || after < 0) {
    const int64_t start = -std::clamp<int64_t>(before, -length, 0);
    const int64_t end = length + std::clamp<int64_t>(after, -length, 0);
    x = prim::slice(x, axis, start, end - start);
  }
  const int64_t kept = x.dim(axis);
  before = std::clamp<int64_t>(before, 0, total - kept);
  after = total - kept - before;
  std::vector<Value> parts{x};
  if (before > 0) parts.insert(parts.begin(), border(x, axis, -before, before, mode, fill));
  if (after > 0) parts.push_back(border(x, axis, kept, after, mode, fill));
  return parts.size() == 1 ? x : prim::concat(parts, axis);
}

void pad(Op& op) {
  Value x = op.input(0);
  const auto pads = args::ints(op, 1, "pads");
  if (!pads) fail("the pads are missing");
  const auto axes = args::resolve_axes(args::ints(op, 3, "axes").value_or(args::all_axes(x.rank())), x.rank());
  require(pads->size() == 2 * axes.size(), "{} pads do not fit {} axes", pads->size(), axes.size());
  const auto mode = static_cast<PadMode>(args::choice(op.node(), "mode", {"constant", "reflect", "edge", "wrap"}));
  const bool has_fill = op.optional_input(2) && op.input(2).size() > 0;
  const Value fill = has_fill ? args::scalar_input(op, 2) : prim::scalar(x, op.node().get_float("value", 0));
  math::require_same_type(x, fill);
  for (size_t i = 0; i < axes.size(); ++i) x = pad_axis(x, axes[i], (*pads)[i], (*pads)[i + axes.size()], mode, fill);
  op.set_output(x);
}

void center_crop_pad(Op& op) {
  Value x = op.input(0);
  const Shape sizes = args::read_list(op, 1);
  element_count(sizes);
  const auto axes = args::resolve_axes(op.node().get_ints("axes", args::all_axes(x.rank())), x.rank());
  require(sizes.size() == axes.size(), "{} sizes do not fit {} axes", sizes.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = sizes[i] - x.dim(axes[i]);
    x = pad_axis(x, axes[i], growth / 2, growth - growth / 2, PadMode::constant, prim::scalar(x, 0));
  }
  op.set_output(x);
}

const OpFamily kFamily{
    {"Concat", concat},
    {"Split", split, like_input<0>, inputs_at(1)},
    {"Slice", slice, like_input<0>, inputs_at(1, 2, 3, 4)},
    {"Pad", pad, like_input<0>, inputs_at(1, 3)},
    {"CenterCropPad", center_crop_pad, like_input<0>, inputs_at(1)},
};

}  // namespace
}  // namespace pdiff
