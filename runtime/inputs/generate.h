#pragma once

#include "runtime/inputs/samples.h"
#include "runtime/inputs/sizes.h"

namespace pdiff {

Samples generate_samples(const JobInputs& job, const InputOptions& options);

/// A tensor of one value, as `--set` asks for.
Tensor filled_input(const ValueInfo& input, const Shape& shape, double value);

}  // namespace pdiff
