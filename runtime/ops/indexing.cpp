#include <algorithm>
#include <utility>

#include "runtime/ops/arguments.h"
#include "runtime/ops/wide_loops.h"

// Each operator turns its indices into row numbers of the data seen as a matrix, then gathers or scatters those rows.
namespace pdiff {
namespace {

Value index_input(const Op& op, size_t index) { return math::cast(args::integer_input(op, index), DType::i64); }

/// With the axes before `split` as rows.
Value as_matrix(Value x, int64_t split) {
  return prim::reshape(x, {args::size_between(x.shape(), 0, split), args::size_between(x.shape(), split, x.rank())});
}

Value gather_rows(Value data, int64_t split, Value rows, Shape result) {
  return prim::reshape(prim::gather(as_matrix(data, split), rows, 0), std::move(result));
}

Value replace_rows(Value matrix, Value rows, Value updates) {
  const int64_t row_bytes = matrix.dim(1) * size_of(matrix.dtype());
  const auto computation = [row_bytes](std::span<const Tensor> in, std::span<Tensor> out) {
    std::copy_n(in[0].bytes(), in[0].byte_size(), out[0].bytes());
    const std::byte* update = in[2].bytes();
    for (const int64_t row : in[1].values<int64_t>()) {
      std::copy_n(update, row_bytes, out[0].bytes() + row * row_bytes);
      update += row_bytes;
    }
  };
  return prim::compute({matrix, rows, updates}, {matrix.dtype(), matrix.shape()}, computation);
}

Value combine_rows(BinaryOp kind, Value matrix, Value rows, Value updates) {
  const int64_t width = matrix.dim(1);
  const auto computation = [=](std::span<const Tensor> in, std::span<Tensor> out) {
    std::copy_n(in[0].bytes(), in[0].byte_size(), out[0].bytes());
    math::visit_wide(in[0].dtype(), [&]<class T>(T) {
      const T* update = in[2].values<T>().data();
      for (const int64_t row : in[1].values<int64_t>()) {
        for (T& total : out[0].values<T>().subspan(row * width, width)) total = math::combine(kind, total, *update++);
      }
    });
  };
  return prim::compute({matrix, rows, updates}, {matrix.dtype(), matrix.shape()}, computation);
}

/// Integer quotients round towards negative infinity.
Value divide_down(Value a, Value positive) {
  using namespace math;
  const Value quotient = a / positive;
  return is_float(a.dtype()) ? quotient : quotient - cast(a < quotient * positive, a.dtype());
}

Value scatter_rows(const Node& node, Value data, int64_t split, Value rows, Value updates) {
  math::require_same_type(data, updates);
  constexpr BinaryOp kKinds[] = {BinaryOp::add, BinaryOp::mul, BinaryOp::max, BinaryOp::min, BinaryOp::add};
  const size_t reduction = args::choice(node, "reduction", {"none", "add", "mul", "max", "min", "mean"});
  const Value matrix = as_matrix(data, split);
  Value result = reduction == 0 ? replace_rows(matrix, rows, updates)
                                : combine_rows(kKinds[reduction - 1], math::wide(matrix), rows, math::wide(updates));
  if (reduction == std::size(kKinds)) {
    const Value ones = math::filled(result, {matrix.dim(0), 1}, 1);
    const Value counts = combine_rows(BinaryOp::add, ones, rows, math::filled(result, {rows.size()}, 1));
    result = divide_down(result, counts);
  }
  result = math::cast(result, data.dtype());
  return prim::reshape(result, data.shape());
}

/// For indices that each replace one coordinate of their own position.
Value element_rows(Value data, Value indices, int64_t axis) {
  axis = resolve_axis(axis, data.rank());
  bool fits = indices.rank() == data.rank();
  for (int64_t i = 0; fits && i < data.rank(); ++i) fits = i == axis || indices.dim(i) <= data.dim(i);
  require(fits, "indices of shape {} do not fit data of shape {}", Listed{indices.shape()}, Listed{data.shape()});
  Layout others = Layout::dense(data.shape());
  others.shape = indices.shape();
  const int64_t stride = std::exchange(others.strides[axis], 0);
  const int64_t length = data.dim(axis);
  const auto computation = [=](std::span<const Tensor> in, std::span<Tensor> out) {
    const int64_t width = others.shape.back();
    const int64_t* index = in[0].values<int64_t>().data();
    int64_t* row = out[0].values<int64_t>().data();
    for (int64_t start = 0; start < in[0].size(); start += width) {
      const int64_t base = others.offset_of(start);
      for (int64_t i = 0; i < width; ++i) {
        *row++ = base + i * others.strides.back() + args::resolve_index(*index++, length) * stride;
      }
    }
  };
  return prim::compute({indices}, {DType::i64, {indices.size()}}, computation);
}

/// Indices whose last axis holds coordinates.
struct Tuples {
  Tuples(Value data, Value indices, int64_t batch_dims) : shape(indices.shape()) {
    const Shape& sizes = data.shape();
    require(batch_dims >= 0 && batch_dims < indices.rank() && batch_dims + shape.back() <= data.rank() &&
                std::equal(shape.begin(), shape.begin() + batch_dims, sizes.begin()),
            "indices of shape {} do not fit data of shape {} with {} batch axes", Listed{shape}, Listed{sizes},
            batch_dims);
    split = batch_dims + shape.back();
    shape.pop_back();
    const int64_t per_batch = args::size_between(shape, batch_dims, std::ssize(shape));
    const Shape addressed(sizes.begin() + batch_dims, sizes.begin() + split);
    const auto computation = [per_batch, addressed](std::span<const Tensor> in, std::span<Tensor> out) {
      const int64_t* coordinate = in[0].values<int64_t>().data();
      for (int64_t i = 0; i < out[0].size(); ++i) {
        int64_t row = i / per_batch;
        for (const int64_t size : addressed) row = row * size + args::resolve_index(*coordinate++, size);
        out[0].values<int64_t>()[i] = row;
      }
    };
    const int64_t count = element_count(shape);
    shape.insert(shape.end(), sizes.begin() + split, sizes.end());
    rows = prim::compute({indices}, {DType::i64, {count}}, computation);
  }

  Shape shape;  // of all that they select
  int64_t split = 0;
  Value rows;
};

Value updates_of_shape(const Op& op, const Shape& shape) {
  const Value updates = op.input(2);
  require(updates.shape() == shape, "the updates have shape {}, not {}", Listed{updates.shape()}, Listed{shape});
  return updates;
}

void gather(Op& op) {
  const Value data = op.input(0);
  op.set_output(prim::gather(data, op.input(1), resolve_axis(op.node().get_int("axis", 0), data.rank())));
}

void gather_elements(Op& op) {
  const Value data = op.input(0);
  const Value indices = index_input(op, 1);
  const Value rows = element_rows(data, indices, op.node().get_int("axis", 0));
  op.set_output(gather_rows(data, data.rank(), rows, indices.shape()));
}

void gather_nd(Op& op) {
  const Tuples tuples(op.input(0), index_input(op, 1), op.node().get_int("batch_dims", 0));
  op.set_output(gather_rows(op.input(0), tuples.split, tuples.rows, tuples.shape));
}

void scatter_elements(Op& op) {
  const Value data = op.input(0);
  const Value indices = index_input(op, 1);
  const Value rows = element_rows(data, indices, op.node().get_int("axis", 0));
  op.set_output(scatter_rows(op.node(), data, data.rank(), rows, updates_of_shape(op, indices.shape())));
}

void scatter_nd(Op& op) {
  const Tuples tuples(op.input(0), index_input(op, 1), 0);
  op.set_output(scatter_rows(op.node(), op.input(0), tuples.split, tuples.rows, updates_of_shape(op, tuples.shape)));
}

/// An input with one int64 for each of `count` sequences.
Value per_sequence(const Op& op, size_t index, int64_t count) {
  const Value list = index_input(op, index);
  require(list.shape() == Shape{count}, "input {} has shape {}, not [{}]", index, Listed{list.shape()}, count);
  return list;
}

void tensor_scatter(Op& op) {
  const Value cache = op.input(0);
  const Value update = op.input(1);
  const int64_t axis = resolve_axis(op.node().get_int("axis", -2), cache.rank());
  require(axis > 0, "the sequence axis cannot be the batch axis");
  const int64_t capacity = cache.dim(axis);
  const int64_t length = update.dim(axis);
  require(args::with_dim(update.shape(), axis, capacity) == cache.shape() && length <= capacity,
          "an update of shape {} does not fit a cache of shape {}", Listed{update.shape()}, Listed{cache.shape()});
  const bool circular = args::choice(op.node(), "mode", {"linear", "circular"}) == 1;
  const int64_t batches = cache.dim(0);
  const int64_t per_batch = args::size_between(cache.shape(), 1, axis);
  const auto computation = [=](std::span<const Tensor> in, std::span<Tensor> out) {
    int64_t* row = out[0].values<int64_t>().data();
    for (int64_t sequence = 0; sequence < batches * per_batch; ++sequence) {
      const int64_t start = in[0].values<int64_t>()[sequence / per_batch];
      require(start >= 0 && (circular || start <= capacity - length),
              "{} entries from index {} on do not fit a cache of {}", length, start, capacity);
      for (int64_t i = 0; i < length; ++i) *row++ = sequence * capacity + (start % capacity + i) % capacity;
    }
  };
  const Value starts = op.optional_input(2) ? per_sequence(op, 2, batches)
                                            : prim::constant(op.program(), Tensor::zeros(DType::i64, {batches}));
  const Value rows = prim::compute({starts}, {DType::i64, {batches * per_batch * length}}, computation);
  op.set_output(scatter_rows(op.node(), cache, axis + 1, rows, update));
}

void reverse_sequence(Op& op) {
  const Value x = op.input(0);
  const int64_t time_axis = op.node().get_int("time_axis", 0);
  require((time_axis == 0 || time_axis == 1) && op.node().get_int("batch_axis", 1) == 1 - time_axis,
          "the time and batch axes must be 0 and 1, in either order");
  const int64_t steps = x.dim(time_axis);
  const int64_t batches = x.dim(1 - time_axis);
  const auto computation = [=](std::span<const Tensor> in, std::span<Tensor> out) {
    for (int64_t batch = 0; batch < batches; ++batch) {
      const int64_t length = in[0].values<int64_t>()[batch];
      require(length >= 0 && length <= steps, "a sequence length of {} does not fit {} steps", length, steps);
      const auto row = [&](int64_t step) { return time_axis == 0 ? step * batches + batch : batch * steps + step; };
      for (int64_t i = 0; i < steps; ++i) out[0].values<int64_t>()[row(i)] = row(i < length ? length - 1 - i : i);
    }
  };
  const Value rows = prim::compute({per_sequence(op, 1, batches)}, {DType::i64, {steps * batches}}, computation);
  op.set_output(gather_rows(x, 2, rows, x.shape()));
}

constexpr uint32_t kIndices = inputs_at(1);

const OpFamily kFamily{
    {"Gather", gather, like_input<0>, kIndices},
    {"GatherElements", gather_elements, like_input<0>, kIndices},
    {"GatherND", gather_nd, like_input<0>, kIndices},
    {"Scatter", scatter_elements, like_input<0>, kIndices},
    {"ScatterElements", scatter_elements, like_input<0>, kIndices},
    {"ScatterND", scatter_nd, like_input<0>, kIndices},
    {"TensorScatter", tensor_scatter, like_input<0>, inputs_at(2)},
    {"ReverseSequence", reverse_sequence, like_input<0>, kIndices},
};

}  // namespace
}  // namespace pdiff
