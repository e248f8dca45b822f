#include "runtime/passes/patterns/pairing.h"

#include <algorithm>

#include "runtime/ops/core/builder.h"
#include "runtime/passes/core/operators.h"
#include "runtime/passes/patterns/match.h"

namespace pdiff::passes {
namespace {

constexpr int kMaxVisits = 256;

bool constant_has_equal_pairs(const Tensor& table, bool interleaved) {
  const int64_t width = table.shape().back();
  const int64_t distance = interleaved ? 1 : width / 2;
  const int64_t bytes = distance * size_of(table.dtype());
  for (const std::byte* at = table.bytes(); at < table.bytes() + table.byte_size(); at += 2 * bytes) {
    if (!std::equal(at, at + bytes, at + bytes)) return false;
  }
  return true;
}

/// Whether a node that only moves elements keeps each row whole.
bool keeps_rows(const Vertex& vertex) {
  const int64_t last = vertex.in(0)->rank() - 1;
  if (last < 0 || vertex.in(0)->dim(-1) != vertex.out()->dim(-1)) return false;
  if (vertex.is("Transpose")) return permutation_of(vertex).back() == last;
  if (vertex.is_any({"Gather", "Concat", "Split"}))
    return resolve_axis(vertex.node.get_int("axis", 0), last + 1) != last;
  if (!vertex.is("Slice")) return only_reshapes(vertex) || vertex.is_any({"Expand", "Tile"});
  const auto axes = ints_argument(vertex, "axes", 3);
  return axes && !axes->empty() && !std::ranges::contains(*axes, last) && !std::ranges::contains(*axes, -1);
}

bool prove(Wire* wire, bool interleaved, int& visits) {
  const Lens lens(false);
  if (wire == nullptr || !wire->shape || ++visits > kMaxVisits) return false;
  if (wire->rank() == 0 || wire->dim(-1) == 1) return true;
  if (!wire->dim(-1).is_fixed() || wire->dim(-1).value() % 2 != 0) return false;
  if (wire->constant) return constant_has_equal_pairs(wire->constant->tensor(), interleaved);
  const Vertex* vertex = lens.source(wire)->producer;
  if (vertex == nullptr || vertex->in(0) == nullptr || !vertex->in(0)->shape || !vertex->out()->shape) return false;
  const auto holds_for = [&](size_t count) {
    return std::all_of(vertex->inputs.begin(), vertex->inputs.begin() + count,
                       [&](Wire* input) { return prove(input, interleaved, visits); });
  };
  if (is_elementwise(*vertex)) return holds_for(vertex->inputs.size());
  if (moved_inputs(*vertex) == 0) return false;
  if (keeps_rows(*vertex)) return holds_for(moved_inputs(*vertex));
  // What is left builds the rows. Two copies side by side are pairs of neighbours only if each is one element.
  const bool single = vertex->in(0)->rank() == 0 || vertex->in(0)->dim(-1) == 1;
  const bool doubles = vertex->is("Concat") ? vertex->inputs.size() == 2 && lens.same(vertex->in(0), vertex->in(1))
                                            : vertex->is_any({"Tile", "Expand"}) &&
                                                  (single || vertex->in(0)->dim(-1) * 2 == wire->dim(-1));
  if (doubles && (!interleaved || single)) return true;
  // Neighbours stay neighbours when rows of even widths are joined.
  if (!interleaved || (!vertex->is("Concat") && !only_reshapes(*vertex))) return false;
  const auto is_single = [](const Wire* input) { return input == nullptr || input->rank() < 1 || input->dim(-1) == 1; };
  return std::none_of(vertex->inputs.begin(), vertex->inputs.begin() + moved_inputs(*vertex), is_single) &&
         holds_for(moved_inputs(*vertex));
}

}  // namespace

bool has_equal_pairs(Wire* table, bool interleaved) {
  int visits = 0;
  return prove(table, interleaved, visits);
}

}  // namespace pdiff::passes
