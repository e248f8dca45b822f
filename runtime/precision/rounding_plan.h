#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "runtime/ops/core/types.h"
#include "runtime/precision/policy.h"
#include "runtime/precision/stored_tensors.h"

namespace pdiff {

/// Wider floats keep their type, and narrower ones are a quantizer's codes.
bool has_roundable_type(const ElementTypes& types, const std::string& tensor);

/// Where a policy rounds in one graph, with a plan of its own for each subgraph.
///
/// A tensor is held in its producer's format, but no wider than its widest reader's and no narrower than its narrowest
/// reader's. A reader that cannot take that format rounds again. Stored tensors go into formats with scales straight
/// from their exact values.
class RoundingPlan {
 public:
  enum class Role {
    narrow,      // computes in the policy's format
    island,      // kept in float32 by a selector
    after_cast,  // kept in float32 by a Cast
    indexing,    // computes only shapes or indices
  };

  /// `outer` replaces the policy's defaults in a subgraph, where formats with scales are left out.
  RoundingPlan(const Graph& graph, const ElementTypes& types, const Policy& policy, const Formats* outer = nullptr);

  struct Inner;
  /// Null where the policy leaves the whole subgraph as it is.
  const Inner* inner(size_t node, const Subgraph& subgraph) const;
  /// Throws if a node of a subgraph computes in a format with scales, which would be left out.
  void require_no_scales_in_subgraphs() const;

  Role role(size_t node) const { return roles_[node]; }
  const Formats& formats(size_t node) const { return formats_[node]; }
  const StoredTensors& stored() const { return stored_; }
  /// Null for an input or an initializer.
  const Node* producer(const std::string& tensor) const;

  NumberFormat held_in(const std::string& tensor) const;
  /// What this input of this node gets.
  NumberFormat read_in(size_t node, size_t input) const;
  /// What the tensor's name stands for: its format as a graph output, or else the narrowest that it has with one scale
  /// or none.
  NumberFormat named_in(const std::string& tensor) const;
  /// Whether the node's outputs keep the range of its first input.
  bool keeps_range(const Node& node) const;

 private:
  struct TensorPlan {
    NumberFormat made;                 // its producer's format
    std::vector<NumberFormat> wanted;  // by its readers
    std::optional<NumberFormat> as_output;
    NumberFormat held;
    NumberFormat named;
  };

  void assign_formats(const Policy& policy, const Formats* outer);
  void find_fused(const Scheme& scheme);
  void find_indexing();
  void find_after_casts();
  void find_made();
  void find_held(const Policy& policy);
  void plan_subgraphs(size_t node, const Policy& policy);
  const Node* first_unscaled_within(size_t node) const;
  bool computes_with_scales(size_t node) const;
  void settle(const std::string& tensor, const std::optional<NumberFormat>& output);
  bool is_roundable(const std::string& tensor) const { return has_roundable_type(types_, tensor); }
  bool is_fused_edge(size_t reader, const std::string& tensor) const;
  NumberFormat wanted_by(size_t node, size_t input) const;
  Role role_of_producer(const std::string& tensor) const;

  const Graph& graph_;
  const ElementTypes& types_;
  const Scheme& scheme_;
  StoredTensors stored_;
  NumberFormat default_;
  std::vector<Role> roles_;
  std::vector<Formats> formats_;
  std::vector<Formats> asked_;                     // in a subgraph, before scales are left out
  std::vector<bool> kept_whole_;                   // in float32, subgraphs and all
  std::vector<size_t> fused_group_;                // by node; 0 for none
  std::unordered_set<std::string> fused_numbers_;  // which a fused kernel has as settings
  std::unordered_set<std::string_view> unvarying_;
  std::unordered_map<std::string_view, size_t> producers_;
  std::unordered_map<std::string, TensorPlan> tensors_;
  std::multimap<size_t, std::shared_ptr<const Inner>> inner_;  // by node
};

struct RoundingPlan::Inner {
  Inner(Subgraph subgraph, const Node& owner, const RoundingPlan& outer, const Policy& policy, const Formats& formats);

  Subgraph source;
  Graph graph;  // the same nodes, with the outer weights
  ElementTypes types;
  RoundingPlan plan;
};

/// Throws if the policy asks for scales inside If, Loop or Scan, where calibration cannot look.
void require_no_scales_in_subgraphs(const Graph& graph, const Policy& policy);

/// Whether the node's small integers stand for real numbers.
bool is_quantized(const Node& node);

}  // namespace pdiff
