#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/graph/convert.h"
#include "runtime/ops/any_type.h"
#include "runtime/ops/arguments.h"

namespace pdiff {
namespace {

enum class ExponentRounding { up, down, nearest };

/// To E8M0's powers of two. The sign is dropped, as the format has none.
float round_to_exponent(double value, ExponentRounding mode, bool saturate) {
  constexpr double kSmallest = 0x1p-127;
  constexpr double kLargest = 0x1p127;
  const double magnitude = std::abs(value);
  const double clamped = std::clamp(magnitude, kSmallest, kLargest);
  if (std::isnan(value) || (!saturate && clamped != magnitude)) return std::numeric_limits<float>::quiet_NaN();
  const double below = std::ldexp(1.0, std::ilogb(clamped));
  const bool up =
      mode == ExponentRounding::up ? clamped > below : mode == ExponentRounding::nearest && clamped >= 1.5 * below;
  return static_cast<float>(up ? 2 * below : below);
}

Value cast_to_e8m0(const Node& node, Value x, bool saturate) {
  const auto mode = static_cast<ExponentRounding>(args::choice(node, "round_mode", {"up", "down", "nearest"}));
  return prim::compute({x}, {DType::f32, x.shape()}, [=](std::span<const Tensor> in, std::span<Tensor> out) {
    std::ranges::transform(to_doubles(in[0]), out[0].values<float>().begin(),
                           [=](double value) { return round_to_exponent(value, mode, saturate); });
  });
}

Value cast_as_declared(const Node& node, Value x, DType to) {
  if (!is_narrow_float(to)) {
    // Types narrower than a byte keep the low bits of floats too, as in ONNX's own tests.
    return math::cast(is_integer(to) && bits_of(to) < 8 ? math::cast(x, DType::i64) : x, to);
  }
  const bool saturate = bits_of(to) <= 8 && node.get_int("saturate", 1) != 0;
  const auto format = format_of(to);
  if (!format) return cast_to_e8m0(node, x, saturate);
  if (format->specials == kernels::Specials::none && is_float(x.dtype())) {
    // The format has no NaN. ONNX's reference and its tests turn one into -0.
    x = math::where(math::binary(BinaryOp::equal, x, x), x, prim::scalar(x, -0.0));
  }
  if (x.dtype() == DType::f64) {
    // Passing through float32 would round twice.
    if (saturate) x = math::binary(BinaryOp::min, x, prim::scalar(x, format->max()));
    if (saturate) x = math::binary(BinaryOp::max, x, prim::scalar(x, -format->max()));
    return prim::widen(math::cast(x, to));
  }
  const Value floats = math::cast(x, DType::f32);
  return saturate ? prim::round(floats, Rounding::to(*format, true)) : floats;
}

DType target_type(const Node& node) { return dtype_from_onnx(node.get<int64_t>("to")); }
DType target_rule(const Node& node, std::span<const DType> /*inputs*/, size_t /*output*/) { return target_type(node); }

void cast(Op& op) { op.set_output(cast_as_declared(op.node(), op.input(0), target_type(op.node()))); }

void cast_like(Op& op) {
  op.input(1);
  op.set_output(cast_as_declared(op.node(), op.input(0), op.declared_type(1)));
}

void bit_cast(Op& op) {
  const Value x = op.input(0);
  const DType from = op.declared_type(0);
  const DType to = target_type(op.node());
  const int bits = bits_of(to);
  require(bits_of(from) == bits, "{} and {} differ in width", name_of(from), name_of(to));
  // Booleans and integers narrower than a byte have a canonical byte, which a cast from uint8 restores.
  const DType stored = to == DType::boolean || (bits < 8 && is_integer(to)) ? DType::u8 : to;
  const auto computation = [=](std::span<const Tensor> in, std::span<Tensor> out) {
    const Tensor codes = convert(in[0], from);
    const auto mask = static_cast<std::byte>(bits < 8 ? (1 << bits) - 1 : 0xff);
    std::transform(codes.bytes(), codes.bytes() + codes.byte_size(), out[0].bytes(),
                   [mask](std::byte code) { return code & mask; });
  };
  op.set_output(math::computable(math::cast(prim::compute({x}, {stored, x.shape()}, computation), to)));
}

const OpFamily kFamily{
    {"Cast", cast, target_rule},
    {"CastLike", cast_like, like_input<1>, inputs_at(1)},
    {"BitCast", bit_cast, target_rule},
};

}  // namespace
}  // namespace pdiff
