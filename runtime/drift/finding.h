#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pdiff {

enum class FindingKind {
  large_angle,
  overflow,
  underflow,
  mask_constant,
  range_outlier,
  clipping,
  collapsed_channel,
  cancellation,
  amplification,
};

/// As reports spell it: "large-angle".
std::string_view name_of(FindingKind kind);

/// What would remove a finding. A rewrite, where there is one, is cheaper than the island and stands in for it.
struct Cure {
  enum class Rewrite { none, bake_rope, clamp_mask };

  Rewrite rewrite = Rewrite::none;
  int64_t max_length = 0;  // rows of the baked tables
  std::string format;      // that the clamped mask must suit
  /// The labels of the nodes to keep in float32, in the graph's order.
  std::vector<std::string> keep_fp32;
  /// A few `--keep-fp32` patterns that pick those nodes, and perhaps cheap neighbours.
  std::vector<std::string> patterns;
  /// Ranges taken from these very inputs would do, and come before the island.
  bool recalibrate = false;
  /// The error comes from many earlier nodes, of which only a search can pick the cheapest.
  bool needs_search = false;
  /// A file's own types cannot be widened, so the cure for a run as written applies to the reference.
  bool on_reference = false;
  /// The `--precision` to try it in, if not the run's.
  std::string precision;
};

/// A place where error is born or amplified, with the like ones of other layers folded in.
struct Finding {
  FindingKind kind{};
  /// A node of the run's model, or else the input or stored tensor at fault.
  std::string node;
  std::string op;
  std::string scope;
  std::string tensor;  // the run's own
  /// What was measured, as a sentence without its full stop.
  std::string evidence;
  int64_t sample = 0;
  std::string sample_name;
  /// The share of the affected values that is error, from 0 to 1; above 1 where values are lost outright.
  double harm = 0;
  std::vector<std::string> also_at;  // the other nodes with the same fault
  std::string overridden_cast;       // the Cast to float32 that it lies behind, if the policy ignored one
  bool destroys_output = false;      // a part of one, which fails the verdict
  Cure cure;
};

}  // namespace pdiff
