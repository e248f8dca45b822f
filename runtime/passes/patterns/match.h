#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/passes/core/network.h"

namespace pdiff::passes {

/// Looks along wires past nodes without effect and, if asked to, past Casts between floats and Q/DQ pairs.
class Lens {
 public:
  explicit Lens(bool through_rounding) : through_rounding_(through_rounding) {}

  /// The input that the node only passes on; otherwise null.
  Wire* passed_on(const Vertex& vertex) const;
  Wire* source(Wire* wire) const;
  bool same(Wire* a, Wire* b) const { return source(a) == source(b); }
  /// The source's producer, if it is this standard operator with all of its inputs. `wire` may be null.
  Vertex* made_by(Wire* wire, std::string_view op) const;
  /// The few nodes that read its values; none if there are many.
  std::vector<Vertex*> readers(Wire* wire) const;
  /// The only reader, if it is this standard operator. A graph output has none.
  Vertex* only_reader(Wire* wire, std::string_view op) const;
  /// The operand of a node with two that is not `known`. Null if neither is.
  Wire* other(const Vertex& vertex, Wire* known) const;

  struct Scaled {
    Wire* wire;
    double factor;
  };
  /// What one Mul or Div by a constant number was applied to.
  std::optional<Scaled> unscaled(Wire* wire) const;

 private:
  bool through_rounding_;
};

/// A pattern as found.
struct Match {
  Wire* result = nullptr;
  std::vector<Wire*> operands;  // null where an optional one is absent
  std::string obstacle;         // why the standard operator cannot stand for it

  /// The nodes between the operands and the result.
  std::vector<Vertex*> members() const;
};

/// Operands: x, scale, shift.
struct NormMatch : Match {
  bool centered = false;
  int64_t axis = -1;
  double epsilon = 0;
};

/// Operands: x.
struct ActivationMatch : Match {
  enum class Function { gelu, gelu_tanh, other };
  Function function = Function::other;
};

/// Operands: x.
struct SoftmaxMatch : Match {
  int64_t axis = -1;
};

/// Operands: x, cos, sin.
struct RopeMatch : Match {
  bool interleaved = false;
  bool half_tables = false;  // they have one column for each pair, not two
};

/// Operands: queries, transposed keys, values, additive mask, condition and filler of a Where.
struct AttentionMatch : Match {
  enum Operand : size_t { kQueries, kKeys, kValues, kMask, kCondition, kFiller };

  double scale = 1;
  bool condition_keeps = true;
};

// Each starts at the node that its pattern has exactly one of.

/// At the ReduceMean of the squares, or at a norm operator, which is extended by a scale and shift that it lacks.
std::optional<NormMatch> match_norm(const Lens& lens, Vertex& anchor);
/// At an Erf, Tanh, Sigmoid or HardSigmoid.
std::optional<ActivationMatch> match_activation(const Lens& lens, Vertex& anchor);
/// At the Exp.
std::optional<SoftmaxMatch> match_softmax(const Lens& lens, Vertex& anchor);
/// At the Add of the two products, or the Concat of the two halves.
std::optional<RopeMatch> match_rope(const Lens& lens, Vertex& anchor);
/// At the Softmax.
std::optional<AttentionMatch> match_attention(const Lens& lens, Vertex& anchor);

}  // namespace pdiff::passes
