#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/graph/node_kind.h"

namespace pdiff {

/// Marks a node of ours whose result counts as stored if its inputs do.
inline constexpr std::string_view kStoredAttribute = "pdiff.stored";

/// MatMul, Gemm, Conv or ConvTranspose.
bool is_product(const Node& node);
/// Whether the node takes this input only as a shape, an axis or an index.
bool is_index_input(const Node& node, size_t input);
/// What a node reads for its values.
std::vector<std::string> data_read_by(const Node& node);

/// The tensors that do not vary with the inputs' values, though they may with their shapes. The graph must outlive
/// them.
std::unordered_set<std::string_view> find_unvarying(const Graph& graph);

/// A graph's initializers and Constants, however they are rearranged or cast.
class StoredTensors {
 public:
  explicit StoredTensors(const Graph& graph);

  bool contains(const std::string& name) const { return tensors_.contains(name); }
  /// Whether it comes from a stored tensor with two axes longer than 1.
  bool is_matrix(const std::string& name) const { return tensors_.at(name).matrix; }
  /// Whether its shape is known before the run as well, so that it has a `value`.
  bool is_fixed(const std::string& name) const;
  /// Computed on demand, and independent of the graph.
  Weight value(const std::string& name) const;
  /// The input that holds the weight, if the node is a linear layer.
  std::optional<size_t> weight_input(const Node& node) const;

 private:
  struct Entry {
    bool matrix = false;
    bool fixed = true;
    const Node* producer = nullptr;
  };

  const Graph& graph_;
  std::unordered_map<std::string, Entry> tensors_;
};

/// A copy of a subgraph that has the weights which it reads from the graph around it as its own initializers.
Graph with_outer_weights(const Subgraph& subgraph, const StoredTensors& outer);

/// A tensor that depends on initializers alone, computed whenever it is read, in its declared type.
Weight computed_weight(const Graph& graph, const std::string& name,
                       const std::function<const Node*(const std::string&)>& producer_of);

/// Negative axes count from the end.
struct OperandAxes {
  int64_t summed = 0;
  int64_t channel = 0;  // of a weight: the one that becomes the output's channels
};

OperandAxes operand_axes(const Node& product, size_t input);

}  // namespace pdiff
