#pragma once

#include <string>
#include <vector>

#include "runtime/drift/comparison.h"

// The sentences that the terminal and the HTML reports share.
namespace pdiff {

/// "dit.onnx in bf16".
std::string title_of(const RunReport& run);
/// "40 dB and cosine 0.999".
std::string bounds_of(const Gate& gate);
/// What follows PASS or FAIL.
std::string verdict_of(const Comparison& comparison);
/// Those that the gate refuses first, and among those the furthest off.
std::vector<const TensorDrift*> worst_outputs(const RunReport& run, const Gate& gate);
/// "3 NaN, 12 clipped": only what the reference lacks.
std::string casualties_of(const TensorDrift& tensor);
/// What follows "Assumed:".
std::string assumptions_of(const Comparison& comparison);
/// A node's name, after its module path where the name does not hold that.
std::string layer_name(const std::string& node, const std::string& op, const std::string& scope);
/// "at layers.1/norm/Pow and 2 more, in sample 'b'".
std::string place_of(const Finding& finding, bool name_sample);
/// What follows "drift starts".
std::string drift_start_of(const RunReport& run, const Gate& gate);

}  // namespace pdiff
