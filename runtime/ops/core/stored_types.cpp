// The primitives between float32 and the types that tensors are stored in. They remember where a value came from, so
// that a round trip costs nothing.

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/graph/convert.h"
#include "runtime/graph/error.h"
#include "runtime/ops/core/program.h"

namespace pdiff::prim {
namespace {

Value same_view(Value x, Value of) { return x.program().add_same_view(x.id(), dense(of).id()); }

Value plus(Value x, int32_t amount) { return amount == 0 ? x : binary(BinaryOp::add, x, scalar(x, amount)); }

/// Whether both are one known number, by which every code is multiplied without overflow or underflow.
bool same_moderate_scale(Value a, Value b) {
  if (a.size() != 1 || b.size() != 1 || !buffer_of(a).fixed || !buffer_of(b).fixed) return false;
  const float scale = read(a).values<float>()[0];
  return scale == read(b).values<float>()[0] && scale > 0x1p-100F && scale < 0x1p100F;
}

}  // namespace

Value widen(Value x, int32_t zero_point) {
  if (x.dtype() == DType::f32) return plus(x, -zero_point);
  Program& program = x.program();
  if (const ValueRecord& buffer = buffer_of(x); buffer.narrowed_from != kNoValue && program.simplify) {
    const Value origin{program, buffer.narrowed_from};
    return plus(record_of(x).buffer == x.id() ? origin : same_view(x, origin), buffer.zero_point - zero_point);
  }
  const Value result =
      program.emit({.kind = Instruction::Kind::load, .inputs = {x.id()}}, {{DType::f32, x.shape()}})[0];
  if (const auto format = format_of(x.dtype())) record_of(result).exact_in = Rounding::to(*format);
  return plus(result, -zero_point);
}

Value narrow(Value x, DType dtype, int32_t zero_point) {
  require(x.dtype() == DType::f32, "expected a float tensor, not {}", name_of(x.dtype()));
  if (dtype == DType::f32) return plus(x, zero_point);
  const Value result = compute({plus(x, zero_point)}, {dtype, x.shape()},
                               [dtype](auto in, auto out) { out[0] = convert(in[0], dtype); });
  record_of(result).narrowed_from = x.id();
  record_of(result).zero_point = zero_point;
  return result;
}

Value dequantize(const Dequantized& parts) {
  Program& program = parts.codes.program();
  if (const ValueId earlier = buffer_of(parts.codes).scaled_to; earlier != kNoValue && program.simplify) {
    const Dequantized& known = program.dequantized[program.values[earlier].dequantized];
    if (known.range == parts.range && same_moderate_scale(known.scale, parts.scale)) {
      return same_view(parts.codes, {program, earlier});
    }
  }
  const Value codes = dense(parts.codes);
  const Value result = binary(BinaryOp::mul, codes, broadcast(parts.scale, codes.shape()));
  record_of(result).dequantized = static_cast<int32_t>(program.dequantized.size());
  program.dequantized.push_back({codes, parts.range, parts.scale});
  // Only for activations: a weight that two products shared could no longer be decoded as each packs it.
  if (program.is_whole_buffer(codes.id()) && !buffer_of(codes).fixed) buffer_of(codes).scaled_to = result.id();
  return result;
}

std::optional<Dequantized> as_dequantized(Value x) {
  const ValueRecord& buffer = buffer_of(x);
  if (buffer.dequantized < 0) return std::nullopt;
  const Dequantized parts = x.program().dequantized[buffer.dequantized];
  Shape scale_shape(x.rank(), 1);
  if (const int64_t channels = parts.scale.size(); channels != 1) {
    const Shape& sizes = parts.scale.shape();
    const auto channel = std::ranges::find(sizes, channels);
    if (channel == sizes.end()) return std::nullopt;
    // The view must keep the channels whole and on an axis of their own: every other axis stays within a channel or
    // steps over all of them.
    const int64_t stride = buffer.layout.strides.end()[channel - sizes.end()];
    const Layout& view = record_of(x).layout;
    int64_t reach = view.offset % (stride * channels);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (view.strides[axis] < 0) return std::nullopt;
      if (view.strides[axis] == stride && view.shape[axis] == channels) {
        scale_shape[axis] = channels;
      } else {
        reach += view.strides[axis] % (stride * channels) * (view.shape[axis] - 1);
      }
    }
    if (reach >= stride || element_count(scale_shape) != channels) return std::nullopt;
  }
  return Dequantized{same_view(x, parts.codes), parts.range, reshape(parts.scale, std::move(scale_shape))};
}

// A product and a quotient each err by 2^-24 at most, which leaves a code below 2^16 far from a tie.
Value known_codes(Value x, Value scale, kernels::IntegerRange range) {
  const auto parts = x.program().simplify ? as_dequantized(x) : std::nullopt;
  const bool holds = parts && parts->range.min >= range.min && parts->range.max <= range.max;
  return holds && same_moderate_scale(parts->scale, scale) ? parts->codes : Value{};
}

}  // namespace pdiff::prim
