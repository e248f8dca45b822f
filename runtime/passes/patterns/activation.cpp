#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "runtime/passes/core/operators.h"
#include "runtime/passes/patterns/match.h"

namespace pdiff::passes {
namespace {

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

constexpr int kMaxDepth = 6;
constexpr double kTanhSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr Cubic kErfArgument{0, 1 / std::numbers::sqrt2, 0, 0};
constexpr Cubic kTanhArgument{0, kTanhSlope, 0, kTanhSlope * 0.044715};

std::optional<Cubic> times(const std::optional<Cubic>& a, const std::optional<Cubic>& b) {
  if (!a || !b) return std::nullopt;
  Cubic product{};
  for (size_t i = 0; i < 4; ++i) {
    for (size_t j = 0; j < 4; ++j) {
      const double term = (*a)[i] * (*b)[j];
      if (i + j < 4) {
        product[i + j] += term;
      } else if (term != 0) {
        return std::nullopt;
      }
    }
  }
  return product;
}

std::optional<Cubic> as_cubic(const Lens& lens, Wire* wire, Wire* x, int depth = 0) {
  if (lens.same(wire, x)) return Cubic{0, 1};
  if (const auto value = wire->scalar()) return Cubic{*value};
  if (depth == kMaxDepth) return std::nullopt;
  const auto of = [&](Wire* operand) { return as_cubic(lens, operand, x, depth + 1); };
  if (const auto scaled = lens.unscaled(wire)) return times(of(scaled->wire), Cubic{scaled->factor});
  if (const Vertex* product = lens.made_by(wire, "Mul")) return times(of(product->in(0)), of(product->in(1)));
  if (const Vertex* power = lens.made_by(wire, "Pow")) {
    const auto base = of(power->in(0));
    const auto exponent = power->in(1)->scalar();
    return exponent == 2 ? times(base, base) : exponent == 3 ? times(times(base, base), base) : std::nullopt;
  }
  const Vertex* sum = lens.made_by(wire, "Add");
  auto a = sum != nullptr ? of(sum->in(0)) : std::nullopt;
  const auto b = a ? of(sum->in(1)) : std::nullopt;
  if (!b) return std::nullopt;
  for (size_t i = 0; i < 4; ++i) (*a)[i] += (*b)[i];
  return a;
}

/// Equal but for the rounding of two constants to the type.
bool is_rounding_of(const Cubic& found, const Cubic& exact, DType type) {
  const double tolerance = type == DType::bf16  ? 0x1p-7
                           : type == DType::f16 ? 0x1p-10
                           : type == DType::f64 ? 0x1p-52
                                                : 0x1p-23;
  return std::ranges::equal(found, exact, [&](double a, double b) { return std::abs(a - b) <= tolerance * b; });
}

/// (offset + slope * f) * x, as far as it has been followed from the function f.
struct Gate {
  Wire* result;
  Wire* x = nullptr;
  double offset = 0;
  double slope = 1;

  void scale(double factor) {
    offset *= factor;
    slope *= factor;
  }
};

std::optional<Gate> follow_gate(const Lens& lens, const Vertex& function, Wire* argument, double offset, double slope) {
  Gate gate{function.out()};
  for (int step = 0; step < kMaxDepth; ++step) {
    const std::vector<Vertex*> readers = lens.readers(gate.result);
    if (readers.size() != 1) break;
    const Vertex& reader = *readers.front();
    Wire* operand = lens.other(reader, gate.result);
    if (operand == nullptr) break;
    if (const auto scaled = lens.unscaled(reader.out())) {
      gate.scale(scaled->factor);
    } else if (reader.is("Add") && gate.x == nullptr && operand->scalar()) {
      gate.offset += *operand->scalar();
    } else if (reader.is("Mul") && gate.x == nullptr) {
      const auto half = as_cubic(lens, argument, operand) ? std::nullopt : lens.unscaled(operand);
      gate.x = half ? half->wire : operand;
      if (half) gate.scale(half->factor);
    } else {
      break;
    }
    gate.result = reader.out();
    if (gate.x != nullptr && gate.offset == offset && gate.slope == slope) return gate;
  }
  return std::nullopt;
}

}  // namespace

std::optional<ActivationMatch> match_activation(const Lens& lens, Vertex& anchor) {
  Wire* argument = anchor.in(0);
  if (argument == nullptr) return std::nullopt;
  const Vertex* softplus = anchor.is("Tanh") ? lens.made_by(argument, "Softplus") : nullptr;
  if (softplus != nullptr) argument = softplus->in(0);
  const bool gelu = softplus == nullptr && anchor.is_any({"Erf", "Tanh"});
  const auto gate = follow_gate(lens, anchor, argument, gelu ? 0.5 : 0, gelu ? 0.5 : 1);
  const auto cubic = gate ? as_cubic(lens, argument, gate->x) : std::nullopt;
  if (!cubic) return std::nullopt;
  ActivationMatch match;
  match.result = gate->result;
  match.operands = {gate->x};
  if (!gelu) return match;
  match.function = anchor.is("Erf") ? ActivationMatch::Function::gelu : ActivationMatch::Function::gelu_tanh;
  if (!is_rounding_of(*cubic, anchor.is("Erf") ? kErfArgument : kTanhArgument, argument->dtype)) {
    match.obstacle = "its constants differ from Gelu's by more than rounding";
  }
  return match;
}

std::optional<SoftmaxMatch> match_softmax(const Lens& lens, Vertex& anchor) {
  const auto only_axis = [](const Vertex& reduction) -> std::optional<int64_t> {
    const auto axes = reduced_axes(reduction);
    if (!axes || axes->size() != 1 || reduction.node.get_int("keepdims", 1) == 0) return std::nullopt;
    return axes->front();
  };
  for (const Vertex* reader : anchor.in(0) != nullptr ? lens.readers(anchor.out()) : std::vector<Vertex*>{}) {
    const Vertex* sum = reader->is("Div") ? lens.made_by(reader->in(1), "ReduceSum") : nullptr;
    const auto axis = sum != nullptr ? only_axis(*sum) : std::nullopt;
    if (!axis || !lens.same(reader->in(0), anchor.out()) || !lens.same(sum->in(0), anchor.out())) continue;
    const Vertex* shift = lens.made_by(anchor.in(0), "Sub");
    const Vertex* peak = shift != nullptr ? lens.made_by(shift->in(1), "ReduceMax") : nullptr;
    const bool shifted = peak != nullptr && only_axis(*peak) == axis && lens.same(peak->in(0), shift->in(0));
    SoftmaxMatch match;
    match.result = reader->out();
    match.operands = {shifted ? shift->in(0) : anchor.in(0)};
    match.axis = *axis;
    if (!shifted) match.obstacle = "it does not subtract the maximum, so it overflows where Softmax does not";
    return match;
  }
  return std::nullopt;
}

}  // namespace pdiff::passes
