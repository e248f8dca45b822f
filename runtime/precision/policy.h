#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/precision/number_format.h"
#include "runtime/precision/ranges.h"
#include "runtime/precision/selector.h"

namespace pdiff {

/// The formats of a node. In a rule, one that is absent stays as it was.
struct Formats {
  /// What it reads its inputs in, constants included. Float32 makes it an island, weights and all.
  std::optional<NumberFormat> activations;
  /// The stored operand of a MatMul, Gemm or Conv. If absent: int8 beside integers, and else as the activations.
  std::optional<NumberFormat> weights;
  /// What it writes. If absent, its readers decide.
  std::optional<NumberFormat> output;
  /// Of a Gemm or Conv: f32 or i32. If absent: int32 between 8-bit integers, float32 beside other scaled formats.
  std::optional<DType> bias;
  /// For sums of products: f32, f16 or bf16. Two integer operands are summed exactly whatever this says.
  std::optional<DType> accumulator;

  /// Takes over those that `later` has.
  void override_with(const Formats& later);
  NumberFormat activation_format() const { return activations.value_or(NumberFormat{}); }
  NumberFormat weight_format() const;

  bool operator==(const Formats&) const = default;
};

struct Rule {
  Selector selector;
  Formats formats;
  /// For a rule that the user did not write.
  bool may_match_nothing = false;

  bool operator==(const Rule&) const = default;
};

/// What vendors differ in.
struct Scheme {
  /// A symmetric scale is absmax / 127.5 and uses code -128, rather than absmax / 127. Likewise at other widths.
  bool full_symmetric_range = false;
  /// Both operands of a MatMul without a weight are signed and symmetric.
  bool symmetric_matmul_operands = false;
  /// Ranges are taken with the weights and constants already quantized.
  bool calibrate_with_quantized_weights = false;
  /// Operators whose output keeps the range of their first input, and whose format their readers decide.
  std::vector<std::string> range_keeping_ops{"Identity",  "Reshape", "Transpose", "Flatten", "Squeeze",
                                             "Unsqueeze", "Expand",  "Slice",     "Split",   "MaxPool"};
  /// Structures inside which nothing is rounded.
  std::vector<std::string> fused_patterns;
  /// Nothing is rounded between a MatMul, Gemm, Conv or Add and a Relu or Clip that alone reads it.
  bool fuse_clamps = false;

  bool operator==(const Scheme&) const = default;
};

/// SmoothQuant: divides each input channel of a linear layer by max|x|^strength / max|w|^(1 - strength), and multiplies
/// the weights by the same.
struct Smoothing {
  double strength = 0.5;
  /// The share of the inputs that are smoothed, those with the most uneven channels first.
  double share = 1;

  bool operator==(const Smoothing&) const = default;
};

/// The rounding to emulate on top of what a file declares. The default leaves the model as written.
struct Policy {
  Formats defaults;
  /// A later rule wins over an earlier one, format by format.
  std::vector<Rule> rules;
  /// `Selector::globs` of the nodes that stay in float32, whatever the rules say.
  std::vector<std::string> keep_fp32;
  bool keep_casts = false;
  Scheme scheme;
  Calibration calibration;
  std::optional<Smoothing> smoothing;

  // The rest is no part of a policy file.

  enum class View {
    end_to_end,
    per_layer,     // each node reads the unrounded run's tensors, so a tensor shows its own node's error alone
    weights_only,  // only stored tensors are rounded, which needs no ranges
    file,          // end to end, in standard operators and with the nodes' own names
  };

  View view = View::end_to_end;
  /// The name in reports, if not that of its formats.
  std::string label;
  /// Emulation needs them if `needs_ranges`. They cover every float tensor, so the formats may change afterwards.
  std::shared_ptr<const Ranges> ranges;
  /// Replaces parts of the emulated Q/DQ graph by a device's own arithmetic.
  std::function<void(Model& emulated)> device_arithmetic;
  /// For reports: what a vendor's recipe leaves us to assume, and its settings that the emulation lacks.
  std::vector<std::string> assumptions;
  std::vector<std::string> not_modelled;

  bool emulates() const;
  /// Whether any format has scales.
  bool quantizes() const;
  bool needs_ranges() const;
  /// The width of its narrowest format, weights included.
  int narrowest_bits() const;
  /// As `--precision` spells it.
  std::string name() const;
};

/// The policy of `--precision`. Block formats, and others if `linear_only`, apply to the linear layers alone.
Policy policy_named(std::string_view precision, bool linear_only = false);

struct Pulsar2Config;

/// A policy as the user asks for it.
struct PolicyOptions {
  std::optional<std::string> precision;
  /// From a file or a vendor's config. It stands in for `precision`, and the other options change it.
  std::optional<Policy> base;
  std::shared_ptr<const Pulsar2Config> pulsar2;
  /// A device whose scheme and arithmetic `precision` gets: "ethos-u".
  std::string profile;
  std::vector<std::string> keep_fp32;
  bool keep_casts = false;
  bool linear_only = false;
  /// Whether to round only at the edges of norms, activations, softmax, RoPE and attention.
  std::optional<bool> fused_rounding;
  /// Laid over the defaults.
  Formats formats;
  std::optional<CalibrationMethod> calibration_method;
  std::optional<double> percentile;
  std::optional<double> smoothing_strength;
  /// Samples, or JSON files of ranges, which are merged. Without any, ranges come from the inputs.
  std::vector<std::string> calibration;
  /// Where to write the ranges.
  std::string save_ranges;

  bool names_a_precision() const { return precision || base || pulsar2 || !profile.empty() || formats.weights; }
};

/// Whether a path given for calibration holds ranges, and not samples.
bool is_ranges_file(const std::string& path);

/// Throws for an unknown precision, and for a selector that matches no node of any of the models.
Policy resolve_policy(const PolicyOptions& options, std::string_view default_precision,
                      const std::vector<const Model*>& models);

}  // namespace pdiff
