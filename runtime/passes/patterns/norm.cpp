#include <algorithm>

#include "runtime/passes/core/operators.h"
#include "runtime/passes/patterns/match.h"

namespace pdiff::passes {
namespace {

Wire* base_of_square(const Lens& lens, Wire* wire) {
  if (const Vertex* power = lens.made_by(wire, "Pow")) return power->in(1)->scalar() == 2 ? power->in(0) : nullptr;
  const Vertex* product = lens.made_by(wire, "Mul");
  return product != nullptr && lens.same(product->in(0), product->in(1)) ? product->in(0) : nullptr;
}

bool keeps_axes(const Vertex& mean) { return mean.node.get_int("keepdims", 1) != 0; }

/// x, if the wire is x - mean(x) over the same axes as `variance`.
Wire* before_centering(const Lens& lens, Wire* wire, const Vertex& variance) {
  const Vertex* difference = lens.made_by(wire, "Sub");
  const Vertex* mean = difference != nullptr ? lens.made_by(difference->in(1), "ReduceMean") : nullptr;
  if (mean == nullptr || !keeps_axes(*mean) || !lens.same(mean->in(0), difference->in(0))) return nullptr;
  const auto axes = ints_argument(*mean, "axes", 1);
  const bool same_axes =
      mean->in(0)->shape ? reduced_axes(*mean) == reduced_axes(variance) : axes == ints_argument(variance, "axes", 1);
  return axes && same_axes ? difference->in(0) : nullptr;
}

/// Follows the mean square to its use as a divisor. `power` is the exponent that it has in `wire`.
template <class IsNumerator>
Wire* normalized_by(const Lens& lens, Wire* wire, double power, const IsNumerator& is_numerator, int depth = 0) {
  for (const Vertex* reader : depth < 4 ? lens.readers(wire) : std::vector<Vertex*>{}) {
    const bool divides = reader->is("Div") && lens.same(reader->in(1), wire);
    if (power == 0.5 && divides && is_numerator(reader->in(0))) return reader->out();
    if (power == -0.5 && reader->is("Mul") && is_numerator(lens.other(*reader, wire))) return reader->out();
    std::optional<double> exponent;
    if (reader->is("Sqrt")) exponent = 0.5;
    if (reader->is("Pow")) exponent = reader->in(1)->scalar();
    if (reader->is("Reciprocal") || (divides && reader->in(0)->scalar() == 1)) exponent = -1;
    if (!exponent) continue;
    if (Wire* result = normalized_by(lens, reader->out(), power * *exponent, is_numerator, depth + 1)) return result;
  }
  return nullptr;
}

std::optional<NormMatch> match_decomposed(const Lens& lens, const Vertex& variance) {
  Wire* deviation = base_of_square(lens, variance.in(0));
  if (deviation == nullptr || !keeps_axes(variance)) return std::nullopt;
  NormMatch match;
  Wire* spread = variance.out();
  if (const Vertex* sum = lens.only_reader(spread, "Add")) {
    const Wire* addend = lens.other(*sum, spread);
    if (addend == nullptr || !addend->scalar()) return std::nullopt;
    match.epsilon = *addend->scalar();
    spread = sum->out();
  }
  Wire* uncentered = before_centering(lens, deviation, variance);
  match.centered = uncentered != nullptr;
  // Some exporters subtract the mean twice.
  match.result = normalized_by(lens, spread, 1, [&](Wire* numerator) {
    if (numerator == nullptr) return false;
    return lens.same(numerator, deviation) ||
           (match.centered && lens.same(before_centering(lens, numerator, variance), uncentered));
  });
  if (match.result == nullptr) return std::nullopt;
  match.operands = {match.centered ? uncentered : deviation, nullptr, nullptr};
  const auto axes = reduced_axes(variance);
  if (!axes || axes->empty()) {
    match.obstacle = "its axes are not known";
  } else if (axes->front() + std::ssize(*axes) != deviation->rank()) {
    match.obstacle = "it does not normalize the last axes";
  } else {
    match.axis = -std::ssize(*axes);
  }
  return match;
}

/// A weight, or adaLN's run-time tensor, which is shared along some axis. A residual or a gate is neither.
bool is_affine_parameter(const Wire* parameter, const Wire& x) {
  if (parameter == nullptr) return false;
  if (parameter->constant) return !x.shape || broadcasts_to(*parameter, x);
  return broadcasts_to(*parameter, x) && !parameter->has_shape_of(x);
}

bool absorb(const Lens& lens, NormMatch& match, std::string_view op, size_t operand) {
  const Vertex* reader = lens.only_reader(match.result, op);
  Wire* parameter = reader != nullptr ? lens.other(*reader, match.result) : nullptr;
  if (!is_affine_parameter(parameter, *match.result)) return false;
  // Runtimes want the normalized axes in full.
  for (int64_t axis = match.axis; axis < 0 && match.obstacle.empty() && match.result->shape; ++axis) {
    if (parameter->rank() < -axis || parameter->dim(axis) != match.result->dim(axis)) return false;
  }
  match.operands[operand] = parameter;
  match.result = reader->out();
  return true;
}

}  // namespace

std::optional<NormMatch> match_norm(const Lens& lens, Vertex& anchor) {
  if (anchor.in(0) == nullptr) return std::nullopt;
  std::optional<NormMatch> match;
  if (anchor.is("ReduceMean")) {
    match = match_decomposed(lens, anchor);
    if (!match) return match;
  } else {
    match.emplace();
    match->result = anchor.out();
    match->operands = {anchor.in(0), anchor.in(1), anchor.in(2)};
    match->centered = anchor.is("LayerNormalization");
    match->axis = anchor.node.get_int("axis", -1);
    match->epsilon = anchor.node.get_float("epsilon", 1e-5F);
    if (!anchor.has_one_result() || anchor.node.get_int("stash_type", 1) != 1) return match;
  }
  const auto is_neutral = [&](size_t operand, double value) {
    return match->operands[operand] == nullptr || match->operands[operand]->is_all(value);
  };
  if (lens.only_reader(match->result, "Mul") != nullptr && is_neutral(1, 1) && is_neutral(2, 0)) {
    if (absorb(lens, *match, "Mul", 1)) match->operands[2] = nullptr;
  }
  if (match->centered && lens.only_reader(match->result, "Add") != nullptr && is_neutral(2, 0))
    absorb(lens, *match, "Add", 2);
  return match;
}

}  // namespace pdiff::passes
