#pragma once

#include <span>
#include <string_view>
#include <unordered_set>

#include "kernels/statistics.h"
#include "runtime/graph/graph.h"

namespace pdiff {

/// No model scores this low, and the mildest mask in wide use is -10000.
inline constexpr float kMaskLevel = -5000;

/// The tensors that are, or are added to, the scores of a softmax: those in which a mask may stand, whether it is a
/// constant or comes with the inputs.
std::unordered_set<std::string_view> find_score_terms(const Graph& graph);

/// Drift with the positions that both sides mask taken as equal zeros: a softmax gives them no weight either way.
kernels::DriftStatistics measure_unmasked(std::span<const float> reference, std::span<const float> own);

}  // namespace pdiff
