#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runtime/drift/comparison.h"
#include "tools/report/text.h"

// The sentences that the terminal, HTML and Markdown reports share.
namespace pdiff {

/// "dit.onnx in bf16".
std::string title_of(const RunReport& run);
/// "40 dB and cosine 0.999", for all outputs or for one.
std::string bounds_of(const Gate& gate);
std::string bounds_of(const Gate& gate, const Drift& output);
/// "3 of 512", or nothing for a tensor without a tolerance.
std::string mismatches_of(const Drift& drift);
/// "inf" where a value is lost.
std::string max_error_of(const Drift& drift);
/// "38.2 dB"; for labels, and where values miss their tolerance, how many do.
std::string figure_of(const Drift& drift);
/// The same in the colour of its verdict.
Cell judged_figure(const Drift& drift, const Gate& gate);
/// A key that is least for the output to show first.
std::pair<bool, double> rank_of(const Drift& output, const Gate& gate);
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
