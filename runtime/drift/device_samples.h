#pragma once

#include <vector>

#include "runtime/inputs/samples.h"
#include "runtime/precision/policy.h"

namespace pdiff {

/// As `open_samples`, but a Pulsar2 config gives the input shapes, and the samples unless the options name any: those
/// of its `input_sample_dir`, or else its calibration data.
Samples open_job_samples(const std::vector<const Model*>& models, const PolicyOptions& policy, InputOptions inputs);

/// Whether ranges come from the archives of a Pulsar2 config, and whether `open_job_samples` gives the same samples.
bool calibrates_on_archives(const PolicyOptions& policy);
bool runs_on_archives(const PolicyOptions& policy, const InputOptions& inputs);

/// The samples in the config's calibration archives. Of the options it takes the sizes and the set values.
Samples open_archives(const Pulsar2Config& config, const Model& model, const InputOptions& inputs);

}  // namespace pdiff
