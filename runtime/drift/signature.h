#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/graph/graph.h"

namespace pdiff {

/// A hash that stands for a tensor's values. It is only ever compared within one process.
using Signature = uint64_t;

Signature combine(Signature a, Signature b);
Signature signature_of(std::string_view text);

/// From the shape and the values, whatever their type. A large tensor is sampled.
Signature signature_of(const Weight& weight);

/// Judged on the same sample.
bool equal_but_for_rounding(const Weight& a, const Weight& b);

/// From the operator and its attributes, without the inputs.
Signature signature_of(const Node& node);

/// Whether the node hands its first input on, at most rounded: Identity, a Cast to a float type, or half a Q/DQ pair.
bool passes_values_on(const Node& node);

}  // namespace pdiff
