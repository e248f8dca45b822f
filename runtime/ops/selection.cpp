#include <algorithm>
#include <compare>
#include <numeric>

#include "kernels/parallel.h"
#include "runtime/ops/arguments.h"
#include "runtime/ops/wide_loops.h"

namespace pdiff {
namespace {

using math::visit_wide;

/// NaNs are equal to each other and above all numbers, which makes the order total.
template <class T>
std::weak_ordering compare(T a, T b) {
  if (a < b) return std::weak_ordering::less;
  if (b < a) return std::weak_ordering::greater;
  return math::is_nan(a) <=> math::is_nan(b);
}

Value constant_list(const Op& op, const std::vector<int64_t>& values) {
  return prim::constant(op.program(), Tensor::of_ints({std::ssize(values)}, values));
}

/// The first output has the input's type, and the others are indices.
DType values_then_indices(const Node& node, std::span<const DType> inputs, size_t output) {
  return output == 0 ? like_input<0>(node, inputs, output) : DType::i64;
}

void top_k(Op& op) {
  const Value x = op.input(0);
  const int64_t axis = resolve_axis(op.node().get_int("axis", -1), x.rank());
  const int64_t width = x.dim(axis);
  const int64_t k = op.node().has("k") ? op.node().get<int64_t>("k") : args::read_int(op, 1);
  require(k >= 0 && k <= width, "cannot take {} elements from an axis of size {}", k, width);
  const bool largest = op.node().get_int("largest", 1) != 0;
  const auto computation = [=](std::span<const Tensor> in, std::span<Tensor> out) {
    kernels::parallel_for(in[0].size() / width, 1 + 4096 / width, [&](int64_t begin, int64_t end) {
      std::vector<int64_t> order(width);
      for (int64_t row = begin; row < end; ++row) {
        std::ranges::iota(order, int64_t{0});
        visit_wide(in[0].dtype(), [&]<class T>(T) {
          const T* values = in[0].values<T>().data() + row * width;
          std::partial_sort(order.begin(), order.begin() + k, order.end(), [&](int64_t a, int64_t b) {
            const auto rank = compare(values[a], values[b]);
            return std::is_eq(rank) ? a < b : std::is_gt(rank) == largest;
          });
        });
        std::copy_n(order.begin(), k, out[0].values<int64_t>().data() + row * k);
      }
    });
  };
  const int64_t last = x.rank() - 1;
  const Value rows = math::wide(prim::swap_axes(x, axis, last));
  const Value found = prim::compute({rows}, {DType::i64, args::with_dim(rows.shape(), last, k)}, computation);
  const Value indices = prim::swap_axes(found, axis, last);
  op.set_output(0, op.call("GatherElements", {x, indices}, {{"axis", axis}}));
  op.set_output(1, indices);
}

/// The row-major positions of the elements that are not zero.
std::vector<int64_t> nonzero_positions(Value x) {
  const Tensor mask = prim::read(math::cast(x, DType::boolean));
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < mask.size(); ++i) {
    if (mask.values<uint8_t>()[i] != 0) positions.push_back(i);
  }
  return positions;
}

void nonzero(Op& op) {
  const Value x = op.input(0);
  std::vector<int64_t> positions = nonzero_positions(x);
  Tensor coordinates(DType::i64, {x.rank(), std::ssize(positions)});
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t size = x.dim(axis);
    int64_t* coordinate = coordinates.values<int64_t>().data() + axis * std::ssize(positions);
    for (int64_t& position : positions) {
      *coordinate++ = position % size;
      position /= size;
    }
  }
  op.set_output(prim::constant(op.program(), std::move(coordinates)));
}

/// Without an axis, the input counts as one list.
Value flat_unless_axis(const Op& op) {
  const Value x = op.input(0);
  return op.node().has("axis") ? x : prim::reshape(x, {x.size()});
}

void compress(Op& op) {
  const Value x = flat_unless_axis(op);
  const int64_t axis = resolve_axis(op.node().get_int("axis", 0), x.rank());
  const Value condition = op.input(1);
  require(condition.dtype() == DType::boolean && condition.rank() == 1, "the condition must be a list of booleans");
  const std::vector<int64_t> positions = nonzero_positions(condition);
  if (!positions.empty()) args::resolve_index(positions.back(), x.dim(axis));
  op.set_output(prim::gather(x, constant_list(op, positions), axis));
}

/// For each row of a matrix, the position of the first equal row; and those first rows in ascending order.
struct EqualRows {
  explicit EqualRows(const Tensor& matrix) : first_of(matrix.shape()[0]) {
    const int64_t width = matrix.shape()[1];
    const auto compare_rows = [&](int64_t a, int64_t b) {
      auto order = std::weak_ordering::equivalent;
      visit_wide(matrix.dtype(), [&]<class T>(T) {
        const std::span<const T> x = matrix.values<T>();
        for (int64_t i = 0; i < width && std::is_eq(order); ++i) order = compare(x[a * width + i], x[b * width + i]);
      });
      return order;
    };
    std::vector<int64_t> rows = args::all_axes(matrix.shape()[0]);
    std::ranges::stable_sort(rows, [&](int64_t a, int64_t b) { return std::is_lt(compare_rows(a, b)); });
    for (const int64_t row : rows) {
      if (firsts.empty() || std::is_neq(compare_rows(firsts.back(), row))) firsts.push_back(row);
      first_of[row] = firsts.back();
    }
  }

  std::vector<int64_t> first_of;
  std::vector<int64_t> firsts;
};

void unique(Op& op) {
  const Value x = flat_unless_axis(op);
  const int64_t axis = resolve_axis(op.node().get_int("axis", 0), x.rank());
  const int64_t count = x.dim(axis);
  require(x.size() > 0 || count == 0, "the slices to compare are empty");
  std::vector<int64_t> order = args::all_axes(x.rank());
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  EqualRows rows(prim::read(math::wide(op.call("Flatten", {prim::transpose(x, order)}))));
  if (op.node().get_int("sorted", 1) == 0) std::ranges::sort(rows.firsts);

  std::vector<int64_t> inverse(count);
  std::vector<int64_t> counts(rows.firsts.size());
  for (int64_t i = 0; i < std::ssize(rows.firsts); ++i) inverse[rows.firsts[i]] = i;
  for (int64_t row = 0; row < count; ++row) {
    inverse[row] = inverse[rows.first_of[row]];
    ++counts[inverse[row]];
  }
  const Value firsts = constant_list(op, rows.firsts);
  op.set_output(0, prim::gather(x, firsts, axis));
  op.set_output(1, firsts);
  op.set_output(2, constant_list(op, inverse));
  op.set_output(3, constant_list(op, counts));
}

const OpFamily kFamily{
    {"TopK", top_k, values_then_indices, inputs_at(1)},
    {"NonZero", nonzero, always<DType::i64>},
    {"Compress", compress, like_input<0>, inputs_at(1)},
    {"Unique", unique, values_then_indices},
};

}  // namespace
}  // namespace pdiff
