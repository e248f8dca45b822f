#include <algorithm>
#include <limits>

#include "kernels/scalar_math.h"
#include "runtime/ops/arguments.h"
#include "runtime/ops/wide_loops.h"

namespace pdiff {
namespace {

using namespace math;

/// Moves the axes to the end and joins them, so that `reduce` sees rows.
Value reduce_axes(Value x, std::vector<int64_t> axes, bool keep_dims, Value (*reduce)(Value rows)) {
  std::ranges::sort(axes);
  std::vector<int64_t> order;
  Shape rows;
  Shape result;
  int64_t width = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::binary_search(axes, axis)) {
      width *= x.dim(axis);
      if (keep_dims) result.push_back(1);
    } else {
      order.push_back(axis);
      rows.push_back(x.dim(axis));
      result.push_back(x.dim(axis));
    }
  }
  order.insert(order.end(), axes.begin(), axes.end());
  rows.push_back(width);
  if (!std::ranges::is_sorted(order)) x = prim::transpose(x, order);
  const Value reduced = reduce(rows == x.shape() ? x : prim::reshape(x, rows));
  return result == reduced.shape() ? reduced : prim::reshape(reduced, result);
}

template <Value (*reduce)(Value rows)>
void reduction(Op& op) {
  const Value x = op.input(0);
  auto axes = args::ints(op, 1, "axes").value_or(std::vector<int64_t>{});
  if (axes.empty() && op.node().get_int("noop_with_empty_axes", 0) == 0) axes = args::all_axes(x.rank());
  const Value y = reduce_axes(x, args::resolve_axes(axes, x.rank()), op.node().get_int("keepdims", 1) != 0, reduce);
  op.set_output(cast(y, x.dtype()));
}

Value as_float(Value x) { return is_float(x.dtype()) ? x : cast(x, DType::f64); }

Value sum(Value x) { return reduce_rows(ReduceOp::sum, x); }
Value mean(Value x) { return reduce_rows(ReduceOp::mean, x); }
Value minimum(Value x) { return reduce_rows(ReduceOp::min, x); }
Value maximum(Value x) { return reduce_rows(ReduceOp::max, x); }
Value product(Value x) { return fold_rows(BinaryOp::mul, x); }
Value sum_square(Value x) { return sum(x * x); }
Value l1(Value x) { return sum(unary(UnaryOp::abs, x)); }
Value l2(Value x) { return unary(UnaryOp::sqrt, sum_square(as_float(x))); }
Value log_sum(Value x) { return unary(UnaryOp::log, sum(as_float(x))); }

Value log_sum_exp(Value rows) {
  const Value x = as_float(rows);
  const Value top = maximum(x);
  const Value finite = unary(UnaryOp::abs, top) < std::numeric_limits<double>::infinity();
  const Value shift = where(finite, top, prim::scalar(x, 0));
  return log_sum(unary(UnaryOp::exp, x - shift)) + shift;
}

/// The first NaN wins, as in NumPy.
template <class T>
int64_t position_of_extreme(std::span<const T> row, bool largest, bool last) {
  size_t best = 0;
  for (size_t i = 1; i < row.size(); ++i) {
    const bool better = is_nan(row[i]) ? last || !is_nan(row[best]) : largest ? row[i] > row[best] : row[i] < row[best];
    if (better || (last && row[i] == row[best])) best = i;
  }
  return static_cast<int64_t>(best);
}

template <bool largest>
void arg_extreme(Op& op) {
  const Value x = wide(op.input(0));
  const int64_t axis = resolve_axis(op.node().get_int("axis", 0), x.rank());
  const int64_t width = x.dim(axis);
  require(width > 0, "axis {} is empty", axis);
  const bool last = op.node().get_int("select_last_index", 0) != 0;
  const auto computation = [=](std::span<const Tensor> in, std::span<Tensor> out) {
    visit_wide(in[0].dtype(), [&]<class T>(T) {
      for (int64_t row = 0; row < out[0].size(); ++row) {
        out[0].values<int64_t>()[row] =
            position_of_extreme(in[0].values<T>().subspan(row * width, width), largest, last);
      }
    });
  };
  const Value rows = prim::swap_axes(x, axis, x.rank() - 1);
  const Value positions = prim::compute({rows}, {DType::i64, args::with_dim(rows.shape(), -1, 1)}, computation);
  Shape shape = args::with_dim(x.shape(), axis, 1);
  if (op.node().get_int("keepdims", 1) == 0) shape.erase(shape.begin() + axis);
  op.set_output(prim::reshape(prim::swap_axes(positions, axis, x.rank() - 1), shape));
}

/// Running totals along an axis. `step` joins a total and the next element.
template <class Step>
Value running(Value x, int64_t axis, Step step) {
  const int64_t length = x.dim(axis);
  const int64_t stride = args::size_between(x.shape(), axis + 1, x.rank());
  return prim::compute({x}, {x.dtype(), x.shape()}, [=](std::span<const Tensor> in, std::span<Tensor> out) {
    visit_wide(in[0].dtype(), [&]<class T>(T) {
      for (int64_t start = 0; start < in[0].size(); start += length * stride) {
        const T* elements = in[0].values<T>().data() + start;
        T* totals = out[0].values<T>().data() + start;
        std::copy_n(elements, stride, totals);
        for (int64_t i = stride; i < length * stride; ++i) totals[i] = step(totals[i - stride], elements[i]);
      }
    });
  });
}

Value cumulate(const Op& op, BinaryOp kind) {
  const Value x = op.input(0);
  require(x.dtype() != DType::boolean, "the input must be a number, not a boolean");
  const int64_t axis = resolve_axis(args::read_int(op, 1), x.rank());
  const int64_t length = x.dim(axis);
  if (length == 0) return x;
  const bool reverse = op.node().get_int("reverse", 0) != 0;
  const auto directed = [&](Value y) { return reverse ? prim::slice(y, axis, length - 1, length, -1) : y; };
  Value totals = running(directed(wide(x)), axis, [kind](auto a, auto b) { return combine(kind, a, b); });
  if (op.node().get_int("exclusive", 0) != 0) {
    const Value identity = filled(totals, args::with_dim(x.shape(), axis, 1), kind == BinaryOp::mul ? 1 : 0);
    totals = prim::concat(std::vector{identity, prim::slice(totals, axis, 0, length - 1)}, axis);
  }
  return cast(directed(totals), x.dtype());
}

void cumulative_sum(Op& op) { op.set_output(cumulate(op, BinaryOp::add)); }
void cumulative_product(Op& op) { op.set_output(cumulate(op, BinaryOp::mul)); }

double log_add_exp(double a, double b) {
  const double top = combine(BinaryOp::max, a, b);
  return std::isfinite(top) ? top + kernels::scalar::log1p(kernels::scalar::exp(-std::abs(a - b))) : top;
}

void log_cumulative_sum_exp(Op& op) {
  const Value x = args::float_input(op, 0);
  const int64_t axis = resolve_axis(op.node().get_int("axis", 0), x.rank());
  const auto step = []<class T>(T a, T b) { return T(log_add_exp(double(a), double(b))); };
  op.set_output(cast(running(cast(x, DType::f64), axis, step), x.dtype()));
}

constexpr uint32_t kAxes = inputs_at(1);

const OpFamily kFamily{
    {"ReduceSum", reduction<sum>, like_input<0>, kAxes},
    {"ReduceMean", reduction<mean>, like_input<0>, kAxes},
    {"ReduceMin", reduction<minimum>, like_input<0>, kAxes},
    {"ReduceMax", reduction<maximum>, like_input<0>, kAxes},
    {"ReduceProd", reduction<product>, like_input<0>, kAxes},
    {"ReduceSumSquare", reduction<sum_square>, like_input<0>, kAxes},
    {"ReduceL1", reduction<l1>, like_input<0>, kAxes},
    {"ReduceL2", reduction<l2>, like_input<0>, kAxes},
    {"ReduceLogSum", reduction<log_sum>, like_input<0>, kAxes},
    {"ReduceLogSumExp", reduction<log_sum_exp>, like_input<0>, kAxes},
    {"ArgMax", arg_extreme<true>, always<DType::i64>},
    {"ArgMin", arg_extreme<false>, always<DType::i64>},
    {"CumSum", cumulative_sum, like_input<0>, kAxes},
    {"CumProd", cumulative_product, like_input<0>, kAxes},
    {"LogCumSumExp", log_cumulative_sum_exp},
};

}  // namespace
}  // namespace pdiff
