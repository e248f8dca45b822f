#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

/// A constant of -10000 or less that hides scores from a softmax.
struct MaskConstant {
  std::string tensor;
  size_t node = 0;   // the one that reads it, in the graph's nodes
  double value = 0;  // what it adds to a hidden score, or puts in its place
  /// The tensors that hold the value, from that node's result to the softmax inputs.
  std::vector<std::string> carriers;
  /// The Softmax and attention nodes that it reaches, ascending.
  std::vector<size_t> softmaxes;
  std::string obstacle;  // why clamp-mask would leave it; empty if it would not
};

/// Whether this input is the scores of a softmax, or what a fused attention adds to them.
bool takes_scores(const Node& node, size_t input);
/// Whether a huge value in this input comes out huge.
bool hands_on_mask(const Node& node, size_t input);

/// Of the graph without its subgraphs.
std::vector<MaskConstant> find_mask_constants(const Graph& graph);

}  // namespace pdiff
