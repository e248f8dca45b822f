#include "runtime/precision/description.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/graph/suggest.h"

namespace pdiff {
namespace {

using Parts = std::vector<std::string>;

std::string spell(const NumberFormat& format) {
  if (!is_integer(format.element)) return format.name();
  const std::string name = format.name();
  const std::string group = format.scaling == NumberFormat::Scaling::tensor ? "tensor"
                            : format.scaling == NumberFormat::Scaling::channel
                                ? "channel"
                                : fmt::format("{} elements", format.block);
  return fmt::format("{} ({}symmetric, per {})", name.substr(0, name.find(':')), format.symmetric ? "" : "a", group);
}

std::string spell(const Formats& formats, bool with_implied_weights) {
  Parts parts;
  if (formats.activations) parts.push_back("activations " + spell(*formats.activations));
  if (formats.weights || with_implied_weights) parts.push_back("weights " + spell(formats.weight_format()));
  if (formats.output) parts.push_back("outputs " + spell(*formats.output));
  if (formats.bias) parts.emplace_back(formats.bias == DType::i32 ? "bias int32" : "bias fp32");
  if (formats.accumulator) parts.push_back("sums in " + NumberFormat{*formats.accumulator}.name());
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string spell(const Selector& selector) {
  Parts entries;
  for (const Parts* list :
       {&selector.patterns, &selector.op_types, &selector.scopes, &selector.globs, &selector.names}) {
    entries.insert(entries.end(), list->begin(), list->end());
  }
  return entries.empty() ? "a subgraph" : quoted_list(entries);
}

}  // namespace

std::vector<std::string> describe(const Policy& policy) {
  constexpr size_t kMostRules = 4;
  const bool narrow_sums = policy.defaults.accumulator || std::ranges::any_of(policy.rules, [](const Rule& rule) {
                             return rule.formats.accumulator.has_value();
                           });
  const std::string sums = fmt::format("narrow floats are computed on in float32, and {}sums accumulate in float32",
                                       narrow_sums || policy.quantizes() ? "other " : "");
  Parts lines = policy.assumptions;
  lines.push_back(sums);
  if (policy.narrowest_bits() == bits_of(DType::f32)) return lines;

  const NumberFormat usual = policy.defaults.activation_format();
  Parts parts;
  Formats defaults = policy.defaults;
  if (!usual.is_exact() && !usual.is_scaled()) {
    parts.emplace_back("every float input, weight, constant and node output is rounded, ties to even");
    parts.emplace_back(policy.keep_casts ? "Casts to float32 are kept" : "Casts to float32 are overridden");
  }
  if (!usual.is_scaled()) defaults.activations.reset();
  if (defaults != Formats{}) parts.push_back(spell(defaults, usual.is_scaled()));
  for (size_t i = 0; i < std::min(policy.rules.size(), kMostRules); ++i) {
    const Formats& own = policy.rules[i].formats;
    const bool implied = own.activation_format().is_scaled() && !usual.is_scaled() && !defaults.weights;
    parts.push_back(fmt::format("{} for {}", spell(own, implied), spell(policy.rules[i].selector)));
  }
  if (policy.rules.size() > kMostRules) parts.push_back(fmt::format("{} more rules", policy.rules.size() - kMostRules));
  if (!policy.keep_fp32.empty()) parts.push_back("kept in float32: " + quoted_list(policy.keep_fp32));
  if (!policy.scheme.fused_patterns.empty()) {
    parts.push_back(fmt::format("nothing is rounded inside {}", fmt::join(policy.scheme.fused_patterns, ", ")));
  }
  if (policy.smoothing) parts.push_back(fmt::format("SmoothQuant at strength {}", policy.smoothing->strength));
  if (policy.quantizes()) parts.emplace_back("integer products are summed exactly");
  lines.insert(lines.begin(), fmt::format("{}: {}", policy.name(), fmt::join(parts, "; ")));
  return lines;
}

std::vector<std::string> warnings_about(const Policy& policy) {
  if (policy.not_modelled.empty()) return {};
  return {fmt::format("not modelled: {}", fmt::join(policy.not_modelled, "; "))};
}

}  // namespace pdiff
