#include "runtime/passes/patterns/match.h"

#include <algorithm>
#include <unordered_set>

#include "runtime/passes/core/operators.h"

namespace pdiff::passes {
namespace {

// Bounds on each look around a node, which keep matching linear in the graph's size.
constexpr int kMaxSkipped = 16;
constexpr size_t kMaxReaders = 32;

bool has_all_inputs(const Vertex& vertex) {
  const size_t needed = vertex.is("Where") ? 3 : vertex.is_any({"Add", "Sub", "Mul", "Div", "Pow", "MatMul"}) ? 2 : 1;
  return vertex.inputs.size() >= needed &&
         std::find(vertex.inputs.begin(), vertex.inputs.begin() + needed, nullptr) == vertex.inputs.begin() + needed;
}

}  // namespace

Wire* Lens::passed_on(const Vertex& vertex) const {
  Wire* input = vertex.in(0);
  if (input == nullptr) return nullptr;
  if (through_rounding_) {
    if (is_cast(vertex) && is_float(input->dtype) && is_float(vertex.out()->dtype)) return input;
    if (is_quantizer(vertex)) return input;
    if (is_dequantizer(vertex) && input->producer != nullptr && is_quantizer(*input->producer)) return input;
  }
  // Only numbers are looked at, so that matching loads no weight.
  for (const Wire* operand : vertex.inputs) {
    if (operand != nullptr && operand->constant && is_float(operand->dtype) && !operand->scalar()) return nullptr;
  }
  return unchanged_input(vertex);
}

Wire* Lens::source(Wire* wire) const {
  for (int step = 0; step < kMaxSkipped && wire != nullptr && wire->producer != nullptr; ++step) {
    Wire* input = passed_on(*wire->producer);
    if (input == nullptr) break;
    wire = input;
  }
  return wire;
}

Vertex* Lens::made_by(Wire* wire, std::string_view op) const {
  Vertex* producer = wire != nullptr ? source(wire)->made_by(op) : nullptr;
  return producer != nullptr && has_all_inputs(*producer) ? producer : nullptr;
}

std::vector<Vertex*> Lens::readers(Wire* wire) const {
  std::vector<Vertex*> found;
  size_t seen = 0;
  for (std::vector<Wire*> pending{wire}; !pending.empty();) {
    const Wire* current = pending.back();
    pending.pop_back();
    for (const Use& use : current->uses) {
      if (++seen > kMaxReaders) return {};
      Vertex& reader = *use.vertex;
      if (reader.is_any({"Shape", "Size"}) || (reader.is("CastLike") && use.input == 1)) continue;
      if (passed_on(reader) == current) {
        pending.push_back(reader.out());
      } else if (has_all_inputs(reader) && !std::ranges::contains(found, &reader)) {
        found.push_back(&reader);
      }
    }
  }
  return found;
}

Vertex* Lens::only_reader(Wire* wire, std::string_view op) const {
  const std::vector<Vertex*> all = readers(wire);
  return wire->pins == 0 && all.size() == 1 && all.front()->is(op) ? all.front() : nullptr;
}

Wire* Lens::other(const Vertex& vertex, Wire* known) const {
  if (vertex.inputs.size() != 2) return nullptr;
  return same(vertex.in(0), known) ? vertex.in(1) : same(vertex.in(1), known) ? vertex.in(0) : nullptr;
}

std::optional<Lens::Scaled> Lens::unscaled(Wire* wire) const {
  if (const Vertex* product = made_by(wire, "Mul")) {
    for (size_t side = 0; side < 2; ++side) {
      if (const auto factor = product->in(side)->scalar()) return Scaled{product->in(1 - side), *factor};
    }
  }
  if (const Vertex* quotient = made_by(wire, "Div")) {
    if (const auto divisor = quotient->in(1)->scalar()) return Scaled{quotient->in(0), 1 / *divisor};
  }
  return std::nullopt;
}

std::vector<Vertex*> Match::members() const {
  const Lens lens(true);
  std::unordered_set<const Wire*> reached;
  // An operand may be read through several Casts or Q/DQ pairs, all of which lie outside.
  std::unordered_set<const Wire*> sources;
  for (Wire* operand : operands) sources.insert(lens.source(operand));
  std::vector<Vertex*> found;
  for (std::vector<Wire*> pending{result}; !pending.empty();) {
    Wire* wire = pending.back();
    pending.pop_back();
    if (wire == nullptr || wire->producer == nullptr || !reached.insert(wire).second) continue;
    if (wire != result && (wire->constant || wire->elements || sources.contains(lens.source(wire)))) continue;
    Vertex* producer = wire->producer;
    if (std::ranges::contains(found, producer)) continue;
    found.push_back(producer);
    const bool has_arguments =
        moved_inputs(*producer) == 1 || is_cast(*producer) || is_quantizer(*producer) || is_dequantizer(*producer);
    pending.insert(pending.end(), producer->inputs.begin(),
                   has_arguments ? producer->inputs.begin() + 1 : producer->inputs.end());
  }
  return found;
}

}  // namespace pdiff::passes
