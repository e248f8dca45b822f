#include <algorithm>

#include "runtime/ops/arguments.h"
#include "runtime/ops/core/layout.h"

namespace pdiff {
namespace {

void identity(Op& op) { op.set_output(op.input(0)); }

void shape_of(Op& op) {
  const Shape shape = op.input(0).shape();
  const int64_t rank = std::ssize(shape);
  const auto clamped = [rank](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = clamped(op.node().get_int("start", 0));
  const int64_t end = std::max(start, clamped(op.node().get_int("end", rank)));
  const Shape sizes(shape.begin() + start, shape.begin() + end);
  op.set_output(prim::constant(op.program(), Tensor::of_ints({end - start}, sizes)));
}

void count_elements(Op& op) { op.set_output(prim::constant(op.program(), Tensor::of_ints({}, {op.input(0).size()}))); }

void reshape(Op& op) {
  const Value x = op.input(0);
  const Shape asked = args::read_list(op, 1);
  require(std::ssize(asked) <= kMaxRank, "a rank of {} is above the limit of {}", asked.size(), kMaxRank);
  const auto check = [&](bool fits) { require(fits, "cannot reshape {} to {}", Listed{x.shape()}, Listed{asked}); };
  const bool zero_copies = op.node().get_int("allowzero", 0) == 0;
  Shape shape = asked;
  int64_t* inferred = nullptr;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && zero_copies) {
      check(axis < x.rank());
      shape[axis] = x.dim(axis);
    } else if (shape[axis] < 0) {
      check(shape[axis] == -1 && inferred == nullptr);
      inferred = &shape[axis];
      *inferred = 1;
    }
  }
  if (inferred != nullptr) {
    const int64_t known = element_count(shape);
    check(known != 0);
    *inferred = x.size() / known;
  }
  check(element_count(shape) == x.size());
  op.set_output(prim::reshape(x, shape));
}

void flatten(Op& op) {
  const Value x = op.input(0);
  int64_t axis = op.node().get_int("axis", 1);
  if (axis != x.rank()) axis = resolve_axis(axis, x.rank());
  op.set_output(
      prim::reshape(x, {args::size_between(x.shape(), 0, axis), args::size_between(x.shape(), axis, x.rank())}));
}

void squeeze(Op& op) {
  const Value x = op.input(0);
  const auto listed = args::ints(op, 1, "axes");
  const auto axes = args::resolve_axes(listed.value_or(std::vector<int64_t>{}), x.rank());
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const bool removed = listed ? std::ranges::contains(axes, axis) : x.dim(axis) == 1;
    require(!removed || x.dim(axis) == 1, "cannot squeeze axis {} of {}", axis, Listed{x.shape()});
    if (!removed) shape.push_back(x.dim(axis));
  }
  op.set_output(prim::reshape(x, shape));
}

void unsqueeze(Op& op) {
  const Value x = op.input(0);
  const auto listed = args::ints(op, 1, "axes");
  if (!listed) fail("the axes are missing");
  auto axes = args::resolve_axes(*listed, x.rank() + std::ssize(*listed));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  op.set_output(prim::reshape(x, shape));
}

void transpose(Op& op) {
  const Value x = op.input(0);
  std::vector<int64_t> reversed = args::all_axes(x.rank());
  std::ranges::reverse(reversed);
  const auto order = args::resolve_axes(op.node().get_ints("perm", reversed), x.rank());
  require(std::ssize(order) == x.rank(), "the permutation {} does not fit shape {}", Listed{order}, Listed{x.shape()});
  op.set_output(prim::transpose(x, order));
}

void expand(Op& op) {
  const Shape asked = args::read_list(op, 1);
  element_count(asked);
  op.set_output(prim::broadcast(op.input(0), broadcast_shapes(op.input(0).shape(), asked)));
}

void tile(Op& op) {
  const Value x = op.input(0);
  const auto repeats = args::read_list(op, 1);
  require(std::ssize(repeats) == x.rank(), "{} repeats do not fit shape {}", repeats.size(), Listed{x.shape()});
  Shape spaced;
  Shape repeated;
  Shape result;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    require(repeats[axis] >= 0, "cannot repeat an axis {} times", repeats[axis]);
    if (repeats[axis] != 1) {
      spaced.push_back(1);
      repeated.push_back(repeats[axis]);
    }
    spaced.push_back(x.dim(axis));
    repeated.push_back(x.dim(axis));
    result.push_back(args::checked_multiply(x.dim(axis), repeats[axis]));
  }
  op.set_output(prim::reshape(prim::broadcast(prim::reshape(x, spaced), repeated), result));
}

/// What DepthToSpace and SpaceToDepth share.
struct Blocks {
  explicit Blocks(const Op& op)
      : image(op.input(0)),
        size(op.node().get<int64_t>("blocksize")),
        depth_last(args::choice(op.node(), "mode", {"DCR", "CRD"}) == 0) {
    require(image.rank() == 4, "the input must have 4 axes, but has shape {}", Listed{image.shape()});
    require(size > 0, "the block size must be positive, not {}", size);
  }

  int64_t divided(int64_t axis, int64_t divisor) const {
    require(image.dim(axis) % divisor == 0, "blocks of {} do not fit shape {}", size, Listed{image.shape()});
    return image.dim(axis) / divisor;
  }

  Value rearranged(Shape split, const std::vector<int64_t>& order, Shape joined) const {
    return prim::reshape(prim::transpose(prim::reshape(image, std::move(split)), order), std::move(joined));
  }

  Value image;
  int64_t size;
  bool depth_last;  // within the channel axis, the position in the block varies more slowly than the depth
};

void depth_to_space(Op& op) {
  const Blocks blocks(op);
  const int64_t b = blocks.size;
  const int64_t n = blocks.image.dim(0);
  const int64_t c = blocks.divided(1, args::checked_multiply(b, b));
  const int64_t h = blocks.image.dim(2);
  const int64_t w = blocks.image.dim(3);
  const Shape result{n, c, args::checked_multiply(h, b), args::checked_multiply(w, b)};
  op.set_output(blocks.depth_last ? blocks.rearranged({n, b, b, c, h, w}, {0, 3, 4, 1, 5, 2}, result)
                                  : blocks.rearranged({n, c, b, b, h, w}, {0, 1, 4, 2, 5, 3}, result));
}

void space_to_depth(Op& op) {
  const Blocks blocks(op);
  const int64_t b = blocks.size;
  const int64_t n = blocks.image.dim(0);
  const int64_t c = blocks.image.dim(1);
  const int64_t h = blocks.divided(2, b);
  const int64_t w = blocks.divided(3, b);
  const Shape result{n, args::checked_multiply(c, args::checked_multiply(b, b)), h, w};
  op.set_output(blocks.depth_last ? blocks.rearranged({n, c, h, b, w, b}, {0, 3, 5, 1, 2, 4}, result)
                                  : blocks.rearranged({n, c, h, b, w, b}, {0, 1, 3, 5, 2, 4}, result));
}

const OpFamily kFamily{
    {"Identity", identity},
    {"Shape", shape_of, always<DType::i64>, inputs_at(0)},
    {"Size", count_elements, always<DType::i64>, inputs_at(0)},
    {"Reshape", reshape, like_input<0>, inputs_at(1)},
    {"Flatten", flatten},
    {"Squeeze", squeeze, like_input<0>, inputs_at(1)},
    {"Unsqueeze", unsqueeze, like_input<0>, inputs_at(1)},
    {"Transpose", transpose},
    {"Expand", expand, like_input<0>, inputs_at(1)},
    {"Tile", tile, like_input<0>, inputs_at(1)},
    {"DepthToSpace", depth_to_space},
    {"SpaceToDepth", space_to_depth},
};

}  // namespace
}  // namespace pdiff
