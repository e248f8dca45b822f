#include "runtime/precision/policy.h"

#include <algorithm>

#include "runtime/graph/error.h"
#include "runtime/graph/suggest.h"
#include "runtime/precision/vendors/ethos_u.h"
#include "runtime/precision/vendors/pulsar2_policy.h"

namespace pdiff {
namespace {

/// Every format that some node may get.
std::vector<NumberFormat> formats_in(const Policy& policy) {
  std::vector<NumberFormat> all;
  const auto add = [&](const Formats& own) {
    Formats formats = policy.defaults;
    formats.override_with(own);
    all.insert(all.end(), {formats.activation_format(), formats.weight_format(), own.output.value_or(NumberFormat{})});
    if (own.accumulator) all.push_back({*own.accumulator});
  };
  add(policy.defaults);
  for (const Rule& rule : policy.rules) add(rule.formats);
  return all;
}

bool is_calibrated(const std::optional<NumberFormat>& format) {
  return format && (format->scaling == NumberFormat::Scaling::tensor || format->scaling == NumberFormat::Scaling::nv);
}

bool is_calibrated(const Formats& formats) {
  return is_calibrated(formats.activations) || is_calibrated(formats.output);
}

/// That of a file, a vendor's config or a profile.
std::optional<Policy> base_of(const PolicyOptions& options, const std::vector<const Model*>& models) {
  require(int{options.base.has_value()} + int{options.pulsar2 != nullptr} + int{!options.profile.empty()} <= 1,
          "give only one of --policy, --pulsar2 and --profile");
  if (options.pulsar2) return pulsar2_policy(*options.pulsar2, models);
  if (options.profile.empty()) return options.base;
  require(options.profile == kEthosU, "unknown profile '{}'; there is {}", options.profile, kEthosU);
  return ethos_u_policy(options.precision, models);
}

}  // namespace

void Formats::override_with(const Formats& later) {
  if (later.activations) activations = later.activations;
  if (later.activations && later.activations->is_exact()) {
    weights.reset();
    accumulator.reset();
  }
  if (later.weights) weights = later.weights;
  if (later.output) output = later.output;
  if (later.bias) bias = later.bias;
  if (later.accumulator) accumulator = later.accumulator;
}

NumberFormat Formats::weight_format() const {
  if (weights) return *weights;
  const NumberFormat format = activation_format();
  if (!is_integer(format.element)) return format;
  NumberFormat result = weight_format_named(format.bits() < 8 ? "int4" : "int8");
  if (format.scaling == NumberFormat::Scaling::block) result = {result.element, format.scaling, true, format.block};
  return result;
}

bool Policy::emulates() const { return narrowest_bits() < bits_of(DType::f32) || device_arithmetic; }

bool Policy::quantizes() const { return std::ranges::any_of(formats_in(*this), &NumberFormat::is_scaled); }

bool Policy::needs_ranges() const {
  return smoothing || is_calibrated(defaults) ||
         std::ranges::any_of(rules, [](const Rule& rule) { return is_calibrated(rule.formats); });
}

int Policy::narrowest_bits() const { return std::ranges::min(formats_in(*this), is_narrower).bits(); }

std::string Policy::name() const {
  if (!label.empty()) return label;
  if (!defaults.activation_format().is_exact()) return defaults.activation_format().name();
  if (!defaults.weight_format().is_exact()) return weight_name_of(defaults.weight_format()) + " weights";
  return std::ranges::min(formats_in(*this), is_narrower).name();
}

bool is_ranges_file(const std::string& path) { return lower_case(path).ends_with(".json"); }

Policy policy_named(std::string_view precision, bool linear_only) {
  const NumberFormat format = format_named(precision);
  if (!linear_only && !format.is_grouped()) return {.defaults = {.activations = format}};
  return {.rules = {{{.patterns = {"linear"}}, {.activations = format, .output = NumberFormat{}}}}};
}

Policy resolve_policy(const PolicyOptions& options, std::string_view default_precision,
                      const std::vector<const Model*>& models) {
  const std::optional<Policy> base = base_of(options, models);
  require(!base || ((!options.precision || !options.profile.empty()) && !options.linear_only),
          "a policy file or a vendor's config already names the precision: leave out --precision and --linear-only");
  const std::string precision(
      options.precision.value_or(std::string(options.formats.weights ? "fp32" : default_precision)));
  Policy policy = base ? *base : policy_named(precision, options.linear_only);
  policy.defaults.override_with(options.formats);
  policy.keep_fp32.insert(policy.keep_fp32.end(), options.keep_fp32.begin(), options.keep_fp32.end());
  policy.keep_casts |= options.keep_casts;
  if (options.fused_rounding) policy.scheme.fused_patterns.clear();
  if (options.fused_rounding.value_or(false))
    policy.scheme.fused_patterns = {"rmsnorm", "layernorm", "activation", "softmax", "rope", "attention"};
  if (options.percentile) policy.calibration = percentile_calibration(*options.percentile);
  if (options.calibration_method) policy.calibration.method = *options.calibration_method;
  require(!options.percentile || policy.calibration.method == CalibrationMethod::percentile,
          "--percentile does not go with the calibration method {}", name_of(policy.calibration.method));
  if (options.smoothing_strength) {
    require(*options.smoothing_strength >= 0 && *options.smoothing_strength <= 1,
            "--smooth takes a strength from 0 to 1");
    policy.smoothing = {*options.smoothing_strength, policy.smoothing.value_or(Smoothing{}).share};
  }

  require(policy.emulates() || base || (policy.keep_fp32.empty() && !policy.keep_casts),
          "--keep-fp32 and --keep-casts need a narrow --precision: a model as written is not changed");
  require(policy.quantizes() || !options.smoothing_strength, "--smooth needs an integer, fp8 or block format");
  require(policy.needs_ranges() || base ||
              (options.calibration.empty() && options.save_ranges.empty() && policy.calibration == Calibration{}),
          "{} needs no calibration: leave out the calibration options", policy.name());
  require(options.save_ranges.empty() || is_ranges_file(options.save_ranges),
          "--save-ranges needs a name that ends in .json");
  require_matches({.globs = policy.keep_fp32}, models);
  for (const Rule& rule : policy.rules) {
    if (!rule.may_match_nothing) require_matches(rule.selector, models);
  }
  return policy;
}

}  // namespace pdiff
