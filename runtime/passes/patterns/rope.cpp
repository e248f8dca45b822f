#include <algorithm>
#include <numeric>

#include "runtime/ops/core/builder.h"
#include "runtime/passes/core/operators.h"
#include "runtime/passes/patterns/match.h"

namespace pdiff::passes {
namespace {

constexpr int kMaxDepth = 12;
constexpr int kMaxVisits = 64;
constexpr int64_t kMaxWidth = 4096;

/// For each element of a row, the element of x's row that it is: counted from 1, and negative where negated.
using Lanes = std::vector<int64_t>;

/// Follows tensors that have x's leading axes and are cut, negated and joined from its last.
class RowTracer {
 public:
  RowTracer(const Lens& lens, Wire* x) : lens_(lens), x_(lens.source(x)), leading_(x->rank() - 1) {}

  /// Empty if it is no such tensor.
  Lanes trace(Wire* wire, int depth = 0) {
    wire = lens_.source(wire);
    const auto row = row_shape(*wire);
    if (!row || ++visits_ > kMaxVisits) return {};
    if (wire == x_) {
      Lanes lanes(row->front());
      std::ranges::iota(lanes, 1);
      return lanes;
    }
    const Vertex* vertex = wire->producer;
    if (vertex == nullptr || vertex->in(0) == nullptr || depth == kMaxDepth) return {};
    if (vertex->is("Concat")) return joined(*vertex, *row, depth);
    if (!only_reshapes(*vertex) && !vertex->is_any({"Neg", "Slice", "Split", "Gather"})) return {};
    Lanes lanes = trace(vertex->in(0), depth + 1);
    if (lanes.empty() || only_reshapes(*vertex)) return lanes;
    if (!vertex->is("Neg")) return picked(*vertex, *wire, lanes);
    for (int64_t& lane : lanes) lane = -lane;
    return lanes;
  }

 private:
  std::optional<Shape> row_shape(const Wire& wire) const {
    if (leading_ < 0 || !x_->shape || wire.rank() <= leading_) return std::nullopt;
    if (!std::equal(x_->shape->begin(), x_->shape->end() - 1, wire.shape->begin())) return std::nullopt;
    auto row = fixed_values({wire.shape->begin() + leading_, wire.shape->end()});
    return row && element_count(*row) > 0 && element_count(*row) <= kMaxWidth ? row : std::nullopt;
  }

  Lanes joined(const Vertex& concat, const Shape& row, int depth) {
    const int64_t axis = resolve_axis(concat.node.get_int("axis", 0), concat.out()->rank()) - leading_;
    if (axis < 0) return {};
    std::vector<Lanes> parts;
    for (Wire* input : concat.inputs) {
      parts.push_back(input != nullptr ? trace(input, depth + 1) : Lanes{});
      if (parts.back().empty()) return {};
    }
    const int64_t blocks = element_count(std::span(row).first(axis));
    Lanes lanes;
    for (int64_t block = 0; block < blocks; ++block) {
      for (const Lanes& part : parts) {
        const int64_t length = std::ssize(part) / blocks;
        lanes.insert(lanes.end(), part.begin() + block * length, part.begin() + (block + 1) * length);
      }
    }
    return lanes;
  }

  /// The axis and the indices that a Slice, Split or Gather takes for one of its results.
  static std::pair<int64_t, std::optional<std::vector<int64_t>>> selection(const Vertex& vertex, const Wire& result) {
    const Wire& input = *vertex.in(0);
    if (vertex.is("Slice")) {
      const auto cuts = cuts_of(vertex);
      if (!cuts || cuts->size() != 1) return {};
      return {cuts->front().axis, indices_of(cuts->front(), input.dim(cuts->front().axis))};
    }
    const int64_t axis = resolve_axis(vertex.node.get_int("axis", 0), input.rank());
    if (vertex.is("Gather")) return {axis, vertex.in(1) != nullptr ? vertex.in(1)->ints() : std::nullopt};
    Size start;
    for (size_t i = 0; vertex.outputs[i] != &result; ++i) start = start + vertex.outputs[i]->dim(axis);
    return {axis, indices_of({axis, start, start + result.dim(axis)}, input.dim(axis))};
  }

  Lanes picked(const Vertex& vertex, const Wire& result, const Lanes& from) const {
    const auto row = row_shape(*vertex.in(0));
    const auto [axis, indices] = selection(vertex, result);
    if (!row || !indices || axis < leading_) return {};
    const int64_t size = (*row)[axis - leading_];
    const int64_t inner = element_count(std::span(*row).subspan(axis - leading_ + 1));
    Lanes lanes;
    for (auto block = from.begin(); block != from.end(); block += size * inner) {
      for (const int64_t index : *indices) {
        const auto first = block + resolve_axis(index, size) * inner;
        lanes.insert(lanes.end(), first, first + inner);
      }
    }
    return lanes;
  }

  const Lens& lens_;
  Wire* x_;
  int64_t leading_;
  int visits_ = 0;
};

/// The first or the second element of each pair.
Lanes half_of(int64_t width, bool interleaved, bool second) {
  Lanes lanes(width / 2);
  for (int64_t i = 0; i < width / 2; ++i) lanes[i] = 1 + (interleaved ? 2 * i + second : i + second * width / 2);
  return lanes;
}

/// Each pair (a, b) as (-b, a).
Lanes quarter_turn(int64_t width, bool interleaved) {
  const Lanes first = half_of(width, interleaved, false);
  const Lanes second = half_of(width, interleaved, true);
  Lanes lanes(width);
  for (size_t i = 0; i < first.size(); ++i) {
    lanes[first[i] - 1] = -second[i];
    lanes[second[i] - 1] = first[i];
  }
  return lanes;
}

int64_t even_width(const Wire& x) {
  const bool fits =
      x.rank() > 0 && x.dim(-1).is_fixed() && x.dim(-1).value() % 2 == 0 && x.dim(-1).value() <= kMaxWidth;
  return fits ? x.dim(-1).value() : 0;
}

RopeMatch rope_of(Wire* result, std::vector<Wire*> operands, bool interleaved, bool half_tables) {
  RopeMatch match;
  match.result = result;
  match.operands = std::move(operands);
  match.interleaved = interleaved;
  match.half_tables = half_tables;
  return match;
}

/// x * cos + quarter_turn(x) * sin
std::optional<RopeMatch> match_turned(const Lens& lens, const Vertex& sum) {
  for (size_t order = 0; order < 8; ++order) {
    const Vertex* straight = lens.made_by(sum.in(order & 1), "Mul");
    const Vertex* turned = lens.made_by(sum.in(1 - (order & 1)), "Mul");
    if (straight == nullptr || turned == nullptr) break;
    const size_t x_side = order >> 1 & 1;
    const size_t turn_side = order >> 2;
    Wire* x = straight->in(x_side);
    const int64_t width = even_width(*x);
    const Lanes lanes = width > 0 ? RowTracer(lens, x).trace(turned->in(turn_side)) : Lanes{};
    for (const bool interleaved : {false, true}) {
      if (lanes.empty() || lanes != quarter_turn(width, interleaved)) continue;
      return rope_of(sum.out(), {x, straight->in(1 - x_side), turned->in(1 - turn_side)}, interleaved, false);
    }
  }
  return std::nullopt;
}

/// The tensor that a half of the pairs is cut from, nearest first.
std::vector<Wire*> wholes_of(const Lens& lens, Wire* half) {
  std::vector<Wire*> wholes;
  for (const Vertex* cut = lens.source(half)->producer;
       cut != nullptr && wholes.size() < 4 && moved_inputs(*cut) == 1 && cut->in(0) != nullptr;
       cut = lens.source(cut->in(0))->producer) {
    wholes.push_back(cut->in(0));
  }
  return wholes;
}

/// a * cos - b * sin joined with b * cos + a * sin, side by side or stacked and flattened.
std::optional<RopeMatch> match_halves(const Lens& lens, const Vertex& concat) {
  if (concat.inputs.size() != 2 || concat.out()->rank() < 1) return std::nullopt;
  if (resolve_axis(concat.node.get_int("axis", 0), concat.out()->rank()) != concat.out()->rank() - 1)
    return std::nullopt;
  const Vertex* stacked[] = {lens.made_by(concat.in(0), "Unsqueeze"), lens.made_by(concat.in(1), "Unsqueeze")};
  const bool interleaved = stacked[0] != nullptr && stacked[1] != nullptr && concat.out()->dim(-1) == 2;
  const Vertex* difference = lens.made_by(interleaved ? stacked[0]->in(0) : concat.in(0), "Sub");
  const Vertex* sum = lens.made_by(interleaved ? stacked[1]->in(0) : concat.in(1), "Add");
  const Vertex* flatten = interleaved ? lens.only_reader(concat.out(), "Reshape") : &concat;
  if (difference == nullptr || sum == nullptr || flatten == nullptr) return std::nullopt;
  const Vertex* products[] = {lens.made_by(difference->in(0), "Mul"), lens.made_by(difference->in(1), "Mul"),
                              lens.made_by(sum->in(0), "Mul"), lens.made_by(sum->in(1), "Mul")};
  if (std::ranges::contains(products, nullptr)) return std::nullopt;
  for (size_t order = 0; order < 8; ++order) {
    Wire* a = products[0]->in(order & 1);
    Wire* b = products[1]->in(order >> 1 & 1);
    Wire* cos = lens.other(*products[0], a);
    Wire* sin = lens.other(*products[1], b);
    Wire* with_cos = lens.other(*products[2 + (order >> 2)], cos);
    Wire* with_sin = lens.other(*products[3 - (order >> 2)], sin);
    if (with_cos == nullptr || with_sin == nullptr) continue;
    for (Wire* x : wholes_of(lens, a)) {
      const int64_t width = even_width(*x);
      const auto is_half = [&](Wire* wire, bool second) {
        return wire->rank() == x->rank() && RowTracer(lens, x).trace(wire) == half_of(width, interleaved, second);
      };
      if (width > 0 && is_half(a, false) && is_half(with_sin, false) && is_half(b, true) && is_half(with_cos, true)) {
        return rope_of(flatten->out(), {x, cos, sin}, interleaved, true);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<RopeMatch> match_rope(const Lens& lens, Vertex& anchor) {
  return anchor.is("Add") ? match_turned(lens, anchor) : match_halves(lens, anchor);
}

}  // namespace pdiff::passes
