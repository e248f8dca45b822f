#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "runtime/ops/core/builder.h"
#include "runtime/ops/core/layout.h"

namespace pdiff {

using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

/// A buffer, or a view of one. The fields from `producer` on describe buffers only.
struct ValueRecord {
  DType dtype = DType::undefined;
  Layout layout;
  int64_t size = 0;
  ValueId buffer = kNoValue;  // its own id, unless it is a view

  int32_t producer = -1;       // the instruction that fills it, if that has yet to run
  const Node* node = nullptr;  // the node that it was made for
  bool fixed = false;          // it does not depend on the graph's inputs
  bool weight = false;         // it is fixed, and comes from a large stored tensor
  Rounding exact_in;           // a rounding that would change nothing
  ValueId narrowed_from = kNoValue;
  int32_t zero_point = 0;        // what narrowing added
  int32_t dequantized = -1;      // in Program::dequantized
  ValueId scaled_to = kNoValue;  // the buffer that dequantizing all of this one gave
};

struct Instruction {
  /// The kinds up to `softmax` run on tiles. Pointwise operands are already broadcast to the result's shape.
  enum class Kind { load, unary, binary, select, clamp, round, reduce, softmax, matmul, blocks, concat, compute };

  Kind kind = Kind::compute;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  const Node* node = nullptr;

  UnaryOp unary{};
  BinaryOp binary{};
  ReduceOp reduce{};
  Rounding rounding;
  kernels::Summation summation;
  /// The rounded weights that a matmul makes from its operands as it reads them.
  std::array<ValueId, 2> rounded_operands{kNoValue, kNoValue};
  prim::PatchSource patches;
  int64_t axis = 0;
  prim::Computation computation;
  prim::BlockComputation block_computation;

  bool runs_on_tiles() const { return kind <= Kind::softmax; }
  bool takes_epilogue() const { return kind == Kind::matmul || kind == Kind::blocks; }
  bool needs_whole_rows() const { return kind == Kind::reduce || kind == Kind::softmax; }
};

/// The buffers that exist at one moment, by value.
struct Frame {
  std::vector<Tensor> tensors;
  std::vector<kernels::LossCounts> losses;  // of the rounding that made each value; empty when not counting
};

/// A graph, or a stretch of one, as primitives on concrete shapes.
struct Program {
  /// Without it nothing is folded or left out: the plain run that all shortcuts must equal.
  bool simplify = true;
  /// Whether prim::read may compute what depends on the inputs, as it must once a run has stopped for it.
  bool read_computes = false;
  const Node* current_node = nullptr;
  uint64_t random_streams = 0;

  std::deque<ValueRecord> values;
  std::vector<Instruction> instructions;
  std::vector<prim::Dequantized> dequantized;
  Frame known;

  Program() = default;
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  const ValueRecord& buffer_of(ValueId value) const { return values[values[value].buffer]; }
  /// Whether the value is all of its buffer, in order.
  bool is_whole_buffer(ValueId value) const;

  /// A buffer that the executor will supply.
  Value add_buffer(TensorType type);
  /// A buffer whose elements are at hand.
  Value add_known(Tensor tensor, bool fixed);
  Value add_view(ValueId buffer, Layout layout);
  /// The view that `view` takes of its buffer, taken of a dense value of that buffer's size.
  Value add_same_view(ValueId view, ValueId of);
  /// Appends the instruction, or runs it now if it is small and its inputs are at hand.
  std::vector<Value> emit(Instruction instruction, std::vector<TensorType> outputs);
};

inline ValueRecord& record_of(Value x) { return x.program().values[x.id()]; }
inline ValueRecord& buffer_of(Value x) { return x.program().values[record_of(x).buffer]; }

/// Thrown by prim::read when the program so far has to run first.
struct NeedsValue {};

/// The elements of several values, computing what they share once.
std::vector<Tensor> read_all(Program& program, const std::vector<Value>& values);

}  // namespace pdiff
