#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/drift/side_by_side.h"

namespace pdiff::diagnosis {

/// The same elements of a tensor in the reference and in the run. Without a partner, both are the run's.
struct Stretch {
  const Shape& shape;
  int64_t offset;
  std::span<const float> reference;
  std::span<const float> own;
};

struct Tap {
  std::string reference;  // may be empty
  std::string own;        // in the emulated graph
  std::function<void(const Stretch&)> see;
};

/// Runs, side by side, only as much of the reference and of a prepared variant as the taps need.
void probe(const Model& reference, const Variant& variant, const Sample& sample, const std::vector<Tap>& taps,
           const Progress& progress);

}  // namespace pdiff::diagnosis
