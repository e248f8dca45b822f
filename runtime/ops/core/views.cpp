// Values, and the primitives that only name or move elements.

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "kernels/parallel.h"
#include "runtime/graph/convert.h"
#include "runtime/graph/error.h"
#include "runtime/ops/core/program.h"

namespace pdiff {
namespace {

Value view_of(Value x, Layout layout) { return x.program().add_view(record_of(x).buffer, std::move(layout)); }

Value marked_exact(Value x, const Rounding& rounding) {
  x.program().values[x.id()].exact_in = rounding;
  return x;
}

int64_t checked_index(int64_t index, int64_t size) {
  require(index >= -size && index < size, "index {} is out of range for an axis of size {}", index, size);
  return index < 0 ? index + size : index;
}

void gather_slices(const Tensor& data, const Tensor& indices, int64_t axis, Tensor& result) {
  const int64_t size = data.shape()[axis];
  std::vector<int64_t> rows = to_ints(indices);
  for (int64_t& row : rows) row = checked_index(row, size);
  const int64_t inner = element_count(std::span(data.shape()).subspan(axis + 1));
  const int64_t count = std::ssize(rows);
  visit_size(data.dtype(), [&]<class T>(T) {
    const T* from = data.values<T>().data();
    T* to = result.values<T>().data();
    kernels::parallel_for(result.size() / inner, 1 + (1 << 15) / inner, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        std::copy_n(from + (i / count * size + rows[i % count]) * inner, inner, to + i * inner);
      }
    });
  });
}

}  // namespace

DType Value::dtype() const { return record_of(*this).dtype; }
const Shape& Value::shape() const { return record_of(*this).layout.shape; }
int64_t Value::size() const { return record_of(*this).size; }
int64_t Value::dim(int64_t axis) const { return shape()[resolve_axis(axis, rank())]; }

int64_t resolve_axis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

namespace prim {

Value constant(Program& program, Tensor tensor) { return program.add_known(std::move(tensor), true); }
Value constant(Program& program, const Weight& weight) { return constant(program, weight.tensor()); }

Value scalar(Value like, double value) {
  Tensor tensor(DType::f64, {});
  tensor.values<double>()[0] = value;
  return constant(like.program(), convert(tensor, like.dtype()));
}

Tensor read(Value x) { return read_all(x.program(), {x})[0]; }

Value reshape(Value x, Shape shape) {
  if (shape == x.shape()) return x;
  require(element_count(shape) == x.size(), "cannot reshape {} to {}", Listed{x.shape()}, Listed{shape});
  if (std::optional<Layout> layout = record_of(x).layout.reshaped(shape)) return view_of(x, std::move(*layout));
  return reshape(dense(x), std::move(shape));
}

Value transpose(Value x, std::span<const int64_t> permutation) {
  std::vector<int64_t> axes(x.rank());
  std::ranges::iota(axes, 0);
  require(std::is_permutation(axes.begin(), axes.end(), permutation.begin(), permutation.end()),
          "{} is not a permutation of the axes of shape {}", Listed{permutation}, Listed{x.shape()});
  const Layout& from = record_of(x).layout;
  Layout layout = from;
  for (const int64_t axis : axes) {
    layout.shape[axis] = from.shape[permutation[axis]];
    layout.strides[axis] = from.strides[permutation[axis]];
  }
  return view_of(x, std::move(layout));
}

Value swap_axes(Value x, int64_t a, int64_t b) {
  std::vector<int64_t> axes(x.rank());
  std::ranges::iota(axes, 0);
  std::swap(axes[resolve_axis(a, x.rank())], axes[resolve_axis(b, x.rank())]);
  return transpose(x, axes);
}

Value slice(Value x, int64_t axis, int64_t start, int64_t count, int64_t step) {
  axis = resolve_axis(axis, x.rank());
  Layout layout = record_of(x).layout;
  const int64_t size = layout.shape[axis];
  if (count <= 1) step = 1;
  const bool inside = start >= 0 && start < size && count > 0 && step != 0 && step > -size - 1 &&
                      count - 1 <= (step > 0 ? (size - 1 - start) / step : start / -step);
  require(count == 0 || inside, "{} elements from {} on do not lie in an axis of size {}", count, start, size);
  if (count == size && step == 1) return x;
  if (count > 0) layout.offset += start * layout.strides[axis];
  layout.shape[axis] = count;
  layout.strides[axis] *= step;
  return view_of(x, std::move(layout));
}

Value broadcast(Value x, const Shape& shape) {
  if (shape == x.shape()) return x;
  require(broadcast_shapes(x.shape(), shape) == shape, "shape {} does not broadcast to {}", Listed{x.shape()},
          Listed{shape});
  const Layout& from = record_of(x).layout;
  Layout layout{shape, std::vector<int64_t>(shape.size(), 0), from.offset};
  const size_t added = shape.size() - from.shape.size();
  for (size_t axis = 0; axis < from.shape.size(); ++axis) {
    if (from.shape[axis] != 1) layout.strides[added + axis] = from.strides[axis];
  }
  return view_of(x, std::move(layout));
}

Value dense(Value x) {
  if (record_of(x).layout.is_dense() || x.size() == 0) return x;
  const auto kind = x.dtype() == DType::f32 ? Instruction::Kind::load : Instruction::Kind::concat;
  return marked_exact(x.program().emit({.kind = kind, .inputs = {x.id()}}, {{x.dtype(), x.shape()}})[0],
                      buffer_of(x).exact_in);
}

Value concat(std::span<const Value> parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  const Value first = parts[0];
  axis = resolve_axis(axis, first.rank());
  Instruction instruction{.kind = Instruction::Kind::concat, .axis = axis};
  Shape shape = first.shape();
  shape[axis] = 0;
  for (const Value part : parts) {
    require(part.dtype() == first.dtype(), "cannot concatenate {} and {}", name_of(first.dtype()),
            name_of(part.dtype()));
    Shape others = part.shape();
    if (part.rank() == first.rank()) others[axis] = shape[axis];
    require(others == shape, "cannot concatenate shapes {} and {} along axis {}", Listed{first.shape()},
            Listed{part.shape()}, axis);
    shape[axis] += part.shape()[axis];
    if (part.size() > 0) instruction.inputs.push_back(part.id());
  }
  Program& program = first.program();
  if (instruction.inputs.size() == 1) return {program, instruction.inputs[0]};
  Rounding exact_in = instruction.inputs.empty() ? Rounding{} : program.buffer_of(instruction.inputs[0]).exact_in;
  for (const ValueId input : instruction.inputs) {
    if (program.buffer_of(input).exact_in != exact_in) exact_in = {};
  }
  return marked_exact(program.emit(std::move(instruction), {{first.dtype(), std::move(shape)}})[0], exact_in);
}

Value gather(Value x, Value indices, int64_t axis) {
  axis = resolve_axis(axis, x.rank());
  require(indices.dtype() == DType::i64 || indices.dtype() == DType::i32, "indices must be int32 or int64, not {}",
          name_of(indices.dtype()));
  Program& program = x.program();
  // Decode and round the rows that are picked, not the whole embedding table.
  if (const ValueRecord& table = buffer_of(x); program.simplify && table.weight && table.producer >= 0 &&
                                               x.shape() == table.layout.shape && program.is_whole_buffer(x.id())) {
    const Instruction& made = program.instructions[table.producer];
    const Rounding rounding = made.rounding;
    if (made.kind == Instruction::Kind::round) return round(gather({program, made.inputs[0]}, indices, axis), rounding);
    if (made.kind == Instruction::Kind::load && program.values[made.inputs[0]].dtype != DType::f32) {
      return widen(gather({program, made.inputs[0]}, indices, axis));
    }
  }
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  // One known index picks a slice, which is a view.
  if (indices.size() == 1 && buffer_of(indices).fixed) {
    const int64_t row = checked_index(to_ints(read(indices))[0], x.dim(axis));
    return reshape(slice(x, axis, row, 1), std::move(shape));
  }
  const Value result = compute({x, indices}, {x.dtype(), std::move(shape)}, [axis](auto inputs, auto outputs) {
    gather_slices(inputs[0], inputs[1], axis, outputs[0]);
  });
  return marked_exact(result, buffer_of(x).exact_in);
}

}  // namespace prim
}  // namespace pdiff
