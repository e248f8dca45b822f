#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/drift/diagnosis/probe.h"
#include "runtime/drift/diagnosis/run_graph.h"
#include "runtime/drift/diagnosis/symptoms.h"
#include "runtime/drift/scores.h"
#include "runtime/passes/masks.h"

namespace pdiff::diagnosis {

/// One tensor in one sample. Without a partner, the run is held against itself.
struct Observation {
  std::string_view tensor;
  bool paired = false;
  Shape shape;
  kernels::DriftStatistics drift;

  bool seen() const { return drift.count > 0; }
};

/// The largest finite magnitude, or 0.
double peak_of(const kernels::ValueSummary& values);

/// The harm of values that become infinite, NaN or zero.
inline constexpr double kLostOutright = 2;

/// A finding or a note, before it is folded and its cure is named.
struct Suspicion {
  Finding finding;
  bool is_note = false;
  /// It follows from another finding, if there is one.
  bool is_consequence = false;
  std::vector<const Node*> island;  // in the run's graph
};

/// The diagnosis of one run. Each kind of fault asks for tensors and leaves a continuation, so that all share a pass.
class Examination {
 public:
  using Visitor = std::function<void(const Stretch&)>;

  Examination(const Model& reference, const Variant& variant, const Samples& samples, const Symptoms& symptoms,
              const Progress& progress);

  const RunGraph& graph() const { return graph_; }
  const Symptoms& symptoms() const { return symptoms_; }
  const Variant& variant() const { return variant_; }
  /// The model that a cure would change.
  const Model& patient() const { return variant_.policy.emulates() ? *variant_.model : reference_; }

  bool feeds_softmax(std::string_view tensor) const { return score_terms_.contains(tensor); }
  /// Of the run's model as written.
  const std::vector<MaskConstant>& masks();
  /// The constant whose value the tensor may hold, or null.
  const MaskConstant* mask_in(std::string_view tensor);
  /// Whether clamp-mask would change all of the patient's masks.
  bool can_clamp_masks();
  /// Whether bake-rope would accept the patient and replace this Sin or Cos.
  bool can_bake(const Node& node);

  /// The result is filled before the next continuation runs.
  const Observation& observe(int64_t sample, std::string_view tensor, Visitor visit = {});
  /// The same for the run's values alone.
  const Observation& observe_own(int64_t sample, std::string_view tensor, Visitor visit = {});
  void then(std::function<void()> continuation) { continuations_.push_back(std::move(continuation)); }
  /// Runs passes and continuations until none is left.
  void carry_out();

  /// Adds a finding at the node that makes the tensor. The caller fills in the rest.
  Suspicion& report(FindingKind kind, std::string_view tensor, int64_t sample, std::string evidence, const Grid& grid);
  const std::deque<Suspicion>& suspicions() const { return suspicions_; }
  bool has_findings() const;
  const std::string& sample_name(int64_t sample);

 private:
  const Observation& tap(int64_t sample, std::string_view partner, std::string_view tensor, Visitor visit);

  const Model& reference_;
  const Variant& variant_;
  const Samples& samples_;
  const Symptoms& symptoms_;
  const Progress& progress_;
  RunGraph graph_;
  std::unordered_set<std::string_view> score_terms_;
  std::optional<std::vector<MaskConstant>> masks_;  // found on first use, as are the next two
  std::optional<bool> can_clamp_masks_;
  std::optional<std::unordered_set<std::string_view>> bakeable_;  // by their outputs
  std::unordered_map<std::string_view, const MaskConstant*> mask_of_;
  std::map<std::tuple<int64_t, std::string_view, std::string_view>, const Observation*> plain_observations_;
  std::deque<Observation> observations_;
  std::map<int64_t, std::vector<Tap>> taps_;  // by sample
  std::vector<std::function<void()>> continuations_;
  std::map<int64_t, std::string> sample_names_;
  std::deque<Suspicion> suspicions_;
};

/// A value to three or four digits, as "1355", "0.0018" or "5.19e+33".
std::string figure(double value);

}  // namespace pdiff::diagnosis
