#include "runtime/passes/core/operators.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "runtime/graph/error.h"
#include "runtime/graph/node_kind.h"
#include "runtime/ops/core/builder.h"

namespace pdiff::passes {
namespace {

constexpr int64_t kMaxIndices = 1 << 16;

/// The operand beside one that is `neutral` throughout and does not widen it.
Wire* beside_neutral(const Vertex& vertex, double neutral, bool either_side) {
  for (size_t side = 0; side < (either_side ? 2 : 1); ++side) {
    Wire* kept = vertex.in(side);
    const Wire* other = vertex.in(1 - side);
    if (kept == nullptr || other == nullptr || other->quantized) continue;
    if (broadcasts_to(*other, *kept) && other->is_all(neutral)) return kept;
  }
  return nullptr;
}

bool is_reshaping(const Node& node) { return is_any(node, {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}); }

bool keeps_order(const Vertex& vertex) {
  if (vertex.is("Transpose")) return std::ranges::is_sorted(permutation_of(vertex));
  if (vertex.is("Slice")) {
    const auto cuts = cuts_of(vertex);
    return cuts && std::ranges::all_of(*cuts, [](const Cut& cut) { return cut.step == 1; });
  }
  if (vertex.is("Pad")) {
    const auto pads = ints_argument(vertex, "pads", 1);
    return pads && std::ranges::all_of(*pads, [](int64_t pad) { return pad == 0; });
  }
  return only_reshapes(vertex) || vertex.is_any({"Expand", "Tile"}) ||
         (vertex.is("Split") && vertex.outputs.size() == 1);
}

bool is_quantization(const Vertex& vertex, std::string_view op) {
  return vertex.node.op == op && (vertex.node.domain.empty() || vertex.node.domain == "com.microsoft");
}

}  // namespace

bool is_elementwise(const Vertex& vertex) {
  // clang-format off
  static const std::unordered_set<std::string_view> ops = {
      "Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "BitShift", "BitwiseAnd", "BitwiseNot",
      "BitwiseOr", "BitwiseXor", "Cast", "Ceil", "Celu", "Clip", "Cos", "Cosh", "Div", "Elu", "Equal", "Erf", "Exp",
      "Floor", "Gelu", "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity", "IsInf", "IsNaN",
      "LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Mean", "Min", "Mish", "Mod", "Mul", "Neg", "Not", "Or", "Pow",
      "PRelu", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus",
      "Softsign", "Sqrt", "Sub", "Sum", "Swish", "Tan", "Tanh", "ThresholdedRelu", "Where", "Xor"};
  // clang-format on
  // Before opset 7, broadcasting had rules of its own.
  return vertex.node.domain.empty() && ops.contains(vertex.node.op) &&
         (vertex.node.opset >= 7 || vertex.inputs.size() == 1);
}

bool only_reshapes(const Vertex& vertex) { return is_reshaping(vertex.node); }

size_t moved_inputs(const Node& node) {
  if (node.is("Concat")) return node.inputs.size();
  return is_reshaping(node) || is_any(node, {"Identity", "Transpose", "Slice", "Split", "Expand", "Tile", "Gather",
                                             "GatherElements", "GatherND"});
}

Wire* unchanged_input(const Vertex& vertex) {
  Wire* first = vertex.in(0);
  if (first == nullptr || !vertex.node.domain.empty()) return nullptr;
  if (vertex.is("Identity")) return first;
  if (is_cast(vertex)) {
    // A cast to an 8-bit float of its own type still saturates infinities.
    const bool same = first->dtype != DType::undefined && first->dtype == vertex.out()->dtype;
    return same && !(is_float(first->dtype) && bits_of(first->dtype) <= 8) ? first : nullptr;
  }
  if (vertex.is("Dropout")) {
    return vertex.has_one_result() && (vertex.in(2) == nullptr || vertex.in(2)->is_all(0)) ? first : nullptr;
  }
  if (vertex.is_any({"Concat", "Sum", "Min", "Max"})) return vertex.inputs.size() == 1 ? first : nullptr;
  if (vertex.is_any({"Mul", "And"})) return beside_neutral(vertex, 1, true);
  if (vertex.is_any({"Div", "Pow"})) return beside_neutral(vertex, 1, false);
  if (vertex.is_any({"Add", "Or"})) return beside_neutral(vertex, 0, true);
  if (vertex.is("Sub")) return beside_neutral(vertex, 0, false);
  if (vertex.is("Where")) {
    Wire* chosen = first->is_all(1) ? vertex.in(1) : first->is_all(0) ? vertex.in(2) : nullptr;
    return chosen != nullptr && chosen->has_shape_of(*vertex.out()) ? chosen : nullptr;
  }
  return first->has_shape_of(*vertex.out()) && keeps_order(vertex) ? first : nullptr;
}

bool is_cast(const Vertex& vertex) { return vertex.is_any({"Cast", "CastLike"}); }
bool is_quantizer(const Vertex& vertex) { return is_quantization(vertex, "QuantizeLinear"); }
bool is_dequantizer(const Vertex& vertex) { return is_quantization(vertex, "DequantizeLinear"); }

bool holds_all(DType wide, DType narrow) {
  if (wide == DType::undefined || narrow == DType::undefined) return false;
  if (wide == narrow) return true;
  if (narrow == DType::boolean) return bits_of(wide) >= 16 || wide == DType::u8 || wide == DType::i8;
  const bool ieee = wide == DType::f32 || wide == DType::f64;
  if (is_float(narrow)) return ieee && bits_of(wide) > bits_of(narrow);
  return (ieee || wide == DType::i64 || wide == DType::i32) && bits_of(wide) >= 2 * bits_of(narrow);
}

bool starts_lossy_round_trip(const Vertex& vertex) {
  return is_cast(vertex) && vertex.in(0) != nullptr && is_float(vertex.in(0)->dtype) &&
         is_narrow_float(vertex.out()->dtype) && vertex.in(0)->dtype != vertex.out()->dtype;
}

Node as_plain_cast(const Vertex& vertex) {
  Node cast = vertex.node;
  cast.op = "Cast";
  cast.inputs.resize(1);
  cast.set("to", static_cast<int64_t>(vertex.in(1)->dtype));
  return cast;
}

std::optional<std::vector<int64_t>> ints_argument(const Vertex& vertex, std::string_view attribute, size_t input) {
  return vertex.in(input) != nullptr ? vertex.in(input)->ints() : vertex.node.get_ints(attribute);
}

std::optional<std::vector<int64_t>> reduced_axes(const Vertex& reduction) {
  const int64_t rank = reduction.in(0)->rank();
  auto axes = ints_argument(reduction, "axes", 1);
  if (!axes || rank < 0) return std::nullopt;
  if (axes->empty() && reduction.node.get_int("noop_with_empty_axes", 0) == 0) {
    axes->resize(rank);
    std::iota(axes->begin(), axes->end(), 0);
  }
  for (int64_t& axis : *axes) axis = resolve_axis(axis, rank);
  std::ranges::sort(*axes);
  return axes;
}

std::vector<int64_t> permutation_of(const Vertex& transpose) {
  std::vector<int64_t> reversed(std::max<int64_t>(transpose.in(0)->rank(), 0));
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  std::vector<int64_t> permutation = transpose.node.get_ints("perm", reversed);
  if (transpose.in(0)->shape) {
    require(std::ranges::is_permutation(permutation, reversed), "perm {} does not fit the rank", Listed{permutation});
  }
  return permutation;
}

std::optional<std::vector<Cut>> cuts_of(const Vertex& slice) {
  const auto bounds = [&](std::string_view attribute, size_t input) -> std::optional<Sizes> {
    if (slice.in(input) != nullptr) return slice.in(input)->elements;
    const std::vector<int64_t> values = slice.node.get_ints(attribute);
    return Sizes(values.begin(), values.end());
  };
  const auto starts = bounds("starts", 1);
  const auto ends = bounds("ends", 2);
  const auto axes = ints_argument(slice, "axes", 3);
  const auto steps = ints_argument(slice, "steps", 4);
  if (!starts || !ends || !axes || !steps || !slice.in(0)->shape) return std::nullopt;
  const size_t count = starts->size();
  if (ends->size() != count || (!axes->empty() && axes->size() != count) ||
      (!steps->empty() && steps->size() != count)) {
    return std::nullopt;
  }
  std::vector<Cut> cuts;
  for (size_t i = 0; i < count; ++i) {
    const int64_t axis = resolve_axis(axes->empty() ? static_cast<int64_t>(i) : (*axes)[i], slice.in(0)->rank());
    cuts.push_back({axis, (*starts)[i], (*ends)[i], steps->empty() ? 1 : (*steps)[i]});
  }
  return cuts;
}

std::optional<std::vector<int64_t>> indices_of(const Cut& cut, const Size& size) {
  if (!cut.start.is_fixed() || !cut.end.is_fixed() || !size.is_fixed() || size.value() > kMaxIndices)
    return std::nullopt;
  if (cut.step == 0 || cut.step > kMaxIndices || cut.step < -kMaxIndices) return std::nullopt;
  const int64_t n = size.value();
  std::vector<int64_t> indices;
  if (n == 0) return indices;
  const auto resolved = [n](const Size& bound) { return bound.value() < 0 ? bound.value() + n : bound.value(); };
  const int64_t last = cut.step > 0 ? n : n - 1;
  const int64_t end = std::clamp<int64_t>(resolved(cut.end), cut.step > 0 ? 0 : -1, last);
  for (int64_t i = std::clamp<int64_t>(resolved(cut.start), 0, last); cut.step > 0 ? i < end : i > end; i += cut.step) {
    indices.push_back(i);
  }
  return indices;
}

std::vector<std::string> einsum_labels(const Vertex& einsum) {
  const std::string equation = einsum.node.get_string("equation", "");
  if (equation.contains('.') || !equation.contains("->")) return {};
  std::vector<std::string> labels(1);
  for (const char c : equation) {
    if (c == ',' || c == '>') {
      labels.emplace_back();
    } else if (c != ' ' && c != '-') {
      labels.back() += c;
    }
  }
  if (labels.size() != einsum.inputs.size() + 1) return {};
  return labels;
}

bool broadcasts_to(const Wire& small, const Wire& large) {
  if (small.rank() == 0) return true;
  if (!small.shape || small.rank() > large.rank()) return false;
  for (int64_t axis = -small.rank(); axis < 0; ++axis) {
    if (small.dim(axis) != 1 && small.dim(axis) != large.dim(axis)) return false;
  }
  return true;
}

}  // namespace pdiff::passes
