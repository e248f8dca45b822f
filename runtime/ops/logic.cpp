#include <algorithm>
#include <limits>

#include "runtime/ops/arguments.h"
#include "runtime/ops/wide_loops.h"

namespace pdiff {
namespace {

using namespace math;

template <BinaryOp kind, bool swapped = false>
void compare(Op& op) {
  op.set_output(binary(kind, op.input(swapped ? 1 : 0), op.input(swapped ? 0 : 1)));
}

Value boolean_input(const Op& op, size_t index) {
  const Value x = op.input(index);
  require(x.dtype() == DType::boolean, "input {} must be boolean, not {}", index, name_of(op.declared_type(index)));
  return x;
}

Value equal(Value a, Value b) { return binary(BinaryOp::equal, a, b); }
Value negate(Value x) { return equal(x, prim::scalar(x, 0)); }

void logical_not(Op& op) { op.set_output(negate(boolean_input(op, 0))); }
void logical_and(Op& op) { op.set_output(binary(BinaryOp::min, boolean_input(op, 0), op.input(1))); }
void logical_or(Op& op) { op.set_output(binary(BinaryOp::max, boolean_input(op, 0), op.input(1))); }
void logical_xor(Op& op) { op.set_output(negate(equal(boolean_input(op, 0), op.input(1)))); }

void select(Op& op) { op.set_output(where(op.input(0), op.input(1), op.input(2))); }

void detect_nan(Op& op) {
  const Value x = args::float_input(op, 0);
  op.set_output(negate(equal(x, x)));
}

void detect_infinity(Op& op) {
  const Value x = args::float_input(op, 0);
  // Nothing equals NaN, so it stands for a sign that is not wanted.
  const auto matches = [&](std::string_view attribute, double sign) {
    using Limits = std::numeric_limits<double>;
    return equal(x, prim::scalar(x, op.node().get_int(attribute, 1) ? sign * Limits::infinity() : Limits::quiet_NaN()));
  };
  op.set_output(binary(BinaryOp::max, matches("detect_positive", 1), matches("detect_negative", -1)));
}

/// Works on 64 bits, extended by the type's sign. `bits` is the type's own width.
using BitFunction = uint64_t (*)(uint64_t a, uint64_t b, uint64_t bits);

Value bitwise(Value a, Value b, BitFunction function) {
  require_same_type(a, b);
  const uint64_t bits = bits_of(a.dtype());
  return zip(a, b, a.dtype(), [=]<class T>(T x, T y) { return T(function(uint64_t(x), uint64_t(y), bits)); });
}

uint64_t bit_and(uint64_t a, uint64_t b, uint64_t /*bits*/) { return a & b; }
uint64_t bit_or(uint64_t a, uint64_t b, uint64_t /*bits*/) { return a | b; }
uint64_t bit_xor(uint64_t a, uint64_t b, uint64_t /*bits*/) { return a ^ b; }
uint64_t bit_not(uint64_t a, uint64_t /*b*/, uint64_t /*bits*/) { return ~a; }
uint64_t shift_left(uint64_t a, uint64_t b, uint64_t bits) { return b < bits ? a << b : 0; }
uint64_t shift_right(uint64_t a, uint64_t b, uint64_t bits) { return b < bits ? a >> b : 0; }
uint64_t shift_right_signed(uint64_t a, uint64_t b, uint64_t bits) { return int64_t(a) >> std::min(b, bits - 1); }

template <BitFunction function, size_t second = 1>
void on_bits(Op& op) {
  op.set_output(bitwise(args::integer_input(op, 0), op.input(second), function));
}

void bit_shift(Op& op) {
  const Value x = args::integer_input(op, 0);
  require(op.node().has("direction"), "attribute 'direction' is missing");
  const bool left = args::choice(op.node(), "direction", {"RIGHT", "LEFT"}) == 1;
  const bool is_signed = visit_storage(x.dtype(), []<class T>(T) { return std::is_signed_v<T>; });
  op.set_output(bitwise(x, op.input(1), left ? shift_left : is_signed ? shift_right_signed : shift_right));
}

constexpr TypeRule kBoolean = always<DType::boolean>;

const OpFamily kFamily{
    {"Equal", compare<BinaryOp::equal>, kBoolean},
    {"Less", compare<BinaryOp::less>, kBoolean},
    {"LessOrEqual", compare<BinaryOp::less_equal>, kBoolean},
    {"Greater", compare<BinaryOp::less, true>, kBoolean},
    {"GreaterOrEqual", compare<BinaryOp::less_equal, true>, kBoolean},
    {"IsNaN", detect_nan, kBoolean},
    {"IsInf", detect_infinity, kBoolean},
    {"Not", logical_not},
    {"And", logical_and},
    {"Or", logical_or},
    {"Xor", logical_xor},
    {"Where", select, like_input<1>},
    {"BitwiseAnd", on_bits<bit_and>},
    {"BitwiseOr", on_bits<bit_or>},
    {"BitwiseXor", on_bits<bit_xor>},
    {"BitwiseNot", on_bits<bit_not, 0>},
    {"BitShift", bit_shift},
};

}  // namespace
}  // namespace pdiff
