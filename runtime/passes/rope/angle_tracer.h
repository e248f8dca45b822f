#pragma once

#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "runtime/passes/core/network.h"

namespace pdiff::passes {

/// A tensor each of whose elements is a function of one position, with that function's values.
struct Tabulated {
  static constexpr int64_t kColumns = -1;   // the function differs along the axis, whose size is fixed
  static constexpr int64_t kRepeated = -2;  // nothing differs along it

  Wire* positions = nullptr;  // null for a constant
  /// For each axis: one of the above, or the axis of `positions` that it runs along.
  std::vector<int64_t> roles;
  /// One more axis in front has an entry for each position. Only that one and the column axes are longer than 1.
  Tensor values;
};

/// Runs the nodes behind a tensor on all positions at once, with the graph's own operators and types.
class AngleTracer {
 public:
  /// With `widen`, narrow floats are computed in float32.
  AngleTracer(int64_t rows, bool widen) : rows_(rows), widen_(widen) {}

  /// Throws, with the reason, if the wire is no function of single positions.
  const Tabulated& trace(Wire* wire);

 private:
  Tabulated derive(Wire& wire);
  Tabulated through_producer(const Wire& wire);
  Tabulated as_constant(const Wire& wire) const;
  Tabulated as_positions(Wire& wire) const;
  Tabulated outer_product(const Vertex& vertex);
  DType working_type(const Wire& wire) const;

  int64_t rows_;
  bool widen_;
  int depth_ = 0;
  std::unordered_map<const Wire*, std::variant<Tabulated, std::string>> known_;
};

/// The input that the node only hands on, where Q/DQ pairs count as nothing; otherwise null.
Wire* handed_on(const Vertex& vertex);

/// The bounds of a Range that counts in steps of 1 from one integer to another, as they were before any Cast to a
/// float. Empty for any other node.
std::vector<Wire*> counting_bounds(const Vertex& vertex);

/// Whether a float tensor is cut from such a Range, or from integers that were cast.
bool holds_cast_integers(const Wire& wire, int depth = 0);

}  // namespace pdiff::passes
