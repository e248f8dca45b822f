#pragma once

#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "kernels/statistics.h"
#include "runtime/graph/graph.h"

namespace pdiff::diagnosis {

/// No model scores this low, and the mildest mask in wide use is -10000.
inline constexpr float kMaskLevel = -5000;

bool is_softmax(const Node& node);

/// The tensors that are added to, or are, the scores of a softmax, in a graph with or without roundings.
class Masks {
 public:
  struct Constant {
    std::string_view tensor;
    double value = 0;
  };

  explicit Masks(const Graph& graph);

  bool feeds_softmax(std::string_view tensor) const { return feeding_.contains(tensor); }
  /// The mask constant whose value the tensor may hold, or null.
  const Constant* constant_in(std::string_view tensor) const;

 private:
  std::unordered_set<std::string_view> feeding_;
  std::unordered_map<std::string_view, Constant> constants_;
};

/// Drift with the positions that both sides mask taken as equal zeros: a softmax gives them no weight either way.
kernels::DriftStatistics measure_unmasked(std::span<const float> reference, std::span<const float> own);

}  // namespace pdiff::diagnosis
