#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "runtime/ops/core/types.h"
#include "runtime/precision/policy.h"
#include "runtime/precision/stored_tensors.h"

namespace pdiff {

/// Where a policy rounds in one graph, its subgraphs aside.
class RoundingPlan {
 public:
  enum class Role {
    narrow,      // computes in the policy's format
    island,      // kept in float32 by a selector
    after_cast,  // kept in float32 by a Cast
    indexing,    // computes only shapes or indices
  };

  RoundingPlan(const Graph& graph, const ElementTypes& types, const Policy& policy);

  Role role(size_t node) const { return roles_[node]; }
  /// Whether any reader gets the tensor rounded.
  bool is_rounded(const std::string& tensor) const { return rounded_.contains(tensor); }
  /// Whether this input of this node gets the tensor rounded.
  bool reads_rounded(size_t node, size_t input) const;

 private:
  void find_indexing();
  void find_after_casts();
  void find_rounded();
  bool demands_rounding(size_t node, const std::string& tensor) const;
  Role role_of_producer(const std::string& tensor) const;

  const Graph& graph_;
  const ElementTypes& types_;
  std::vector<Role> roles_;
  std::unordered_map<std::string_view, size_t> producers_;
  StoredTensors stored_;
  std::unordered_set<std::string> rounded_;
};

}  // namespace pdiff
