#pragma once

#include <string>
#include <vector>

#include "runtime/inputs/conform.h"
#include "runtime/inputs/input_roles.h"
#include "runtime/inputs/matching.h"

namespace pdiff {

/// The models of a job. All are fed from the inputs of the first.
struct JobInputs {
  explicit JobInputs(const std::vector<const Model*>& models);

  std::vector<const Model*> models;
  std::vector<Matching> matchings;  // for each model
  std::vector<ValueInfo> inputs;    // the first model's
  Sizes fixed;                      // axes that are free in the first model and not in another
};

struct ChosenSizes {
  Sizes sizes;
  int64_t past = 0;          // tokens in a key-value cache
  int64_t sequence = 1;      // new tokens
  bool is_short = false;     // the graph takes fewer tokens than we would like
  bool is_sentence = false;  // for a speech synthesizer
};

/// Sizes for the free axes that are not `given`, on which every model's shapes fit if we can find such.
ChosenSizes choose_sizes(const JobInputs& job, const std::vector<InputRole>& roles, const Sizes& given);

/// A free axis that `sizes` lacks has size 1.
Shape shape_of(const ValueInfo& input, const Sizes& sizes);

}  // namespace pdiff
