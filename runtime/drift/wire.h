#pragma once

#include <string>
#include <string_view>

#include "runtime/drift/tally.h"
#include "runtime/precision/ranges.h"

// Results as bytes that keep every bit, for another process of the same release. Nobody stores them.
namespace pdiff {

/// `Part` is Ranges or Tally.
template <class Part>
std::string to_wire(Part part);
template <class Part>
Part from_wire(std::string_view bytes);

bool holds_ranges(std::string_view bytes);

}  // namespace pdiff
