#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/drift/compare.h"

namespace pdiff {

/// The SQNR of the worst output under one variation of a recipe.
struct RecipeVariation {
  bool float_layers = false;
  bool smoothing = false;
  bool float_weights = false;
  double sqnr_db = 0;
  /// The same after the pass clamp-mask, if that changes the graph.
  std::optional<double> clamped_mask_sqnr_db;
};

/// What a comparison says about a vendor's recipe and about the real device.
struct DeviceReport {
  struct Pulsar2 {
    size_t run = 0;  // the emulation, among the comparison's runs
    bool per_layer = false;
    bool whole_table = false;
    std::vector<std::string> not_modelled;
    /// The recipe itself comes first.
    std::vector<RecipeVariation> variations;
  };

  std::optional<Pulsar2> pulsar2;
  /// Under the Ethos-U profile: how many nodes of each operator it leaves to plain Q/DQ emulation.
  std::optional<std::map<std::string, int64_t>> left_to_qdq;
  /// The device's outputs with the emulation's as their reference. Empty without a device.
  std::vector<TensorDrift> against_emulation;
};

/// Throws for options that contradict each other, before any work is done.
void check_device_options(const DeviceOptions& options);

/// Completes a comparison whose last run is `emulated`, under the `policy` that the options gave. A device becomes one
/// more run.
void add_device_report(Comparison& comparison, const Model& reference, const Variant& emulated, const Policy& policy,
                       const Samples& samples, const CompareOptions& options);

}  // namespace pdiff
