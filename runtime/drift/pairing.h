#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/graph/graph.h"

namespace pdiff {

/// For each node output of the reference that has one, the candidate's tensor that stands for the same values.
using Partners = std::unordered_map<std::string, std::string>;

/// Pairs by structure where that proves a match, else by name, else by the place between paired tensors.
/// A partner lies after the Q/DQ pair or Cast round trip that only the candidate has: it is what later nodes read.
Partners pair_tensors(const Graph& reference, const Graph& candidate);

/// For each of `reference`, the index of its partner in `candidate` or -1: by name, else by place where neither name
/// occurs on the other side and the lists are equally long.
std::vector<int> pair_by_name_or_place(const std::vector<ValueInfo>& reference,
                                       const std::vector<ValueInfo>& candidate);

}  // namespace pdiff
