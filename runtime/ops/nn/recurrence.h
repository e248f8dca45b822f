#pragma once

#include <cstdint>
#include <vector>

#include "kernels/gemm.h"
#include "runtime/graph/graph.h"

// The part of RNN, GRU and LSTM that has to run step by step.
namespace pdiff::nn {

enum class Cell { plain, gru, lstm };

constexpr int64_t gate_count(Cell cell) { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }

struct Activation {
  size_t kind = 0;
  float alpha = 0;
  float beta = 0;
};

/// The node's activations for each of its directions in turn.
std::vector<Activation> activations_of(const Node& node, Cell cell, int64_t directions);

/// One direction of a layer.
struct Recurrence {
  /// Dense float32 tensors, in the order of `run_recurrence`'s inputs. Those from kLengths on may be absent.
  enum Input {
    kProjected,    // [steps, batch, gates * hidden]: the inputs times their weights, with the biases
    kWeights,      // [hidden, gates * hidden]
    kHidden,       // [batch, hidden]
    kCellState,    // [batch, hidden]
    kLengths,      // [batch], of any integer type
    kPeepholes,    // [3 * hidden]
    kResetBias,    // [hidden]: what a GRU adds before it resets
    kWeightScale,  // [gates * hidden]: the weights are 8-bit codes, and the state is quantized at each step
  };

  Cell cell = Cell::plain;
  bool reverse = false;
  bool couples_forget = false;
  bool resets_after_product = false;
  float clip = 0;  // none if 0
  std::vector<Activation> activations;
  kernels::Summation summation;
};

/// The outputs are every step's hidden state, then the last hidden and cell states.
void run_recurrence(const Recurrence& recurrence, std::span<const Tensor> inputs, std::span<Tensor> outputs);

}  // namespace pdiff::nn
