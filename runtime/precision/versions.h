#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "runtime/precision/emulation.h"
#include "runtime/precision/graph_builder.h"
#include "runtime/precision/rounding_plan.h"
#include "runtime/precision/scaling.h"

namespace pdiff {

/// Adds the rounded versions of a graph's tensors as they are first needed, and names them. The one that the plan calls
/// named gets the tensor's own name.
class Versions {
 public:
  Versions(GraphBuilder& builder, const RoundingPlan& plan, const ElementTypes& types, const Policy& policy,
           std::vector<std::string>& warnings, bool nested);

  /// The name under which the tensor's exact value is to be made.
  std::string define(const std::string& tensor);
  /// The same for a second value, which readers then get instead.
  std::string define_reference(const std::string& tensor);
  /// The exact value that readers start from.
  const std::string& source_of(const std::string& tensor) const;

  /// Makes the version that has the tensor's name.
  void add_named(const std::string& tensor);
  /// What a subgraph reads.
  std::string read_named(const std::string& tensor);
  /// What an input of the plan's node reads.
  std::string read(const Node& node, size_t index, size_t input);
  /// The bias of a product in int32, if `rewritten` reads integers whose scales allow that.
  std::optional<std::string> read_integer_bias(const Node& product, const Node& rewritten);

  TensorFormats take_formats() { return std::move(formats_); }

 private:
  /// Where the groups of a format lie.
  struct Grouping {
    int64_t axis = 0;
    std::optional<int64_t> length;  // of the summed axis
  };

  NumberFormat allowed(const std::string& tensor, const NumberFormat& format) const;
  std::string version(const std::string& tensor, const std::string& source, const NumberFormat& format,
                      const Grouping& grouping = {0, std::nullopt});
  void add_rounding(const std::string& input, DType type, const std::string& output);
  void quantize(const std::string& tensor, const std::string& input, const std::string& output,
                const Grouping& grouping, TensorFormat& record);
  const TensorRange& range_of_tensor(const std::string& tensor) const;
  Grouping grouping_of(const Node& product, size_t input, const NumberFormat& format) const;
  void warn_once(const std::string& kind, std::string message);

  GraphBuilder& builder_;
  const RoundingPlan& plan_;
  const ElementTypes& types_;
  const Policy& policy_;
  std::vector<std::string>& warnings_;
  bool nested_;
  Renames exact_;
  Renames references_;
  std::map<std::tuple<std::string, std::string, int64_t>, std::string> made_;  // by source, format and axis
  std::unordered_map<std::string, std::vector<float>> integer_steps_;          // by version
  std::unordered_set<std::string> warned_;
  TensorFormats formats_;
};

/// Whether the node's output has the very values of its first input, so that calibration need not look at it.
bool only_permutes(const Node& node);

}  // namespace pdiff
