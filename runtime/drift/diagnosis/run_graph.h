#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/drift/side_by_side.h"
#include "runtime/inputs/dataflow.h"
#include "runtime/ops/core/types.h"

namespace pdiff::diagnosis {

/// The values that a rounding can give.
struct Grid {
  std::string name;                            // as `--precision` spells it
  std::optional<kernels::FloatFormat> format;  // absent for integers
  bool is_quantizer = false;
  bool saturates = false;
  /// 0 where it is computed at run time or differs between channels; the limits are then unknown too.
  double scale = 1;
  double low = 0;
  double high = 0;

  double step_at(double value) const { return format ? scale * format->step_at(float(value / scale)) : scale; }
};

/// The float nodes behind a tensor, back to inputs, integers, stored tensors and layers with weights.
struct Chain {
  std::vector<const Node*> nodes;
  bool reads_input = false;     // a float one
  bool reads_integers = false;  // as positions are
  bool is_deep = false;         // it ends at a layer with weights, or is too long to follow
};

/// Whether the node only hands its first input on, at most rounded.
bool is_rounding(const Node& node);
bool is_quantizer(const Node& node);
/// Whether the node only moves, repeats or drops the elements of its first input.
bool is_rearranging(const Node& node);

/// The graph that a run executes, in which declared and emulated roundings look alike.
class RunGraph {
 public:
  RunGraph(const Model& reference, const Variant& variant);

  const std::vector<Node>& nodes() const { return graph_.nodes; }
  const Dataflow& flow() const { return flow_; }
  bool is_float(std::string_view tensor) const;
  /// Null unless the tensor is a weight or a constant of the file, perhaps rounded.
  const Weight* stored(std::string_view tensor) const;
  /// The value of a constant with one element.
  std::optional<double> scalar(std::string_view tensor) const;
  bool has_weights(const Node& node) const;

  std::string_view before_rounding(std::string_view tensor) const;
  std::string_view after_rounding(std::string_view tensor) const;
  /// The node that computes a tensor, roundings aside. Null for an input or a stored tensor.
  const Node* maker(std::string_view tensor) const { return flow_.producer(before_rounding(tensor)); }
  /// The nodes that compute on a tensor's values, roundings aside.
  std::vector<Dataflow::Use> readers(std::string_view tensor) const;
  /// Whether it is an output, but for roundings and rearrangement.
  bool is_output(std::string_view tensor) const;
  /// The name that a tensor has in the run's file.
  std::string_view name_in_file(std::string_view tensor) const;
  /// The reference's tensor for the same values, or empty.
  std::string_view partner(std::string_view tensor) const;

  /// Of the latest rounding that the tensor has been through since it was computed.
  std::optional<Grid> grid(std::string_view tensor) const;
  Chain chain_behind(std::string_view tensor) const;
  /// The nodes that must stay in float32 for the tensor to stay exact.
  std::vector<const Node*> island_around(std::string_view tensor) const;
  /// Whether it comes from a softmax or a sigmoid, whose small values are expected to vanish.
  bool is_probability(std::string_view tensor) const;
  /// The Cast to float32 that the node follows, if it reads nothing else but constants.
  const Node* cast_before(const Node& node) const;

 private:
  std::optional<Grid> own_grid(std::string_view tensor) const;
  Grid quantizer_grid(const Node& quantizer, DType type) const;
  DType type_of(std::string_view tensor) const;
  /// The tensor, its later roundings, then its earlier ones.
  std::vector<std::string_view> forms_of(std::string_view tensor) const;
  template <class Visit>
  bool walk_back(std::vector<std::string_view> tensors, const Visit& visit) const;

  const Graph& graph_;
  Dataflow flow_;
  ElementTypes types_;
  std::unordered_map<std::string_view, std::string_view> partners_;  // by the run's name
};

/// Whether the node dequantizes a weight that the file stores as codes.
bool is_stored_codes(const RunGraph& graph, const Node& node);

}  // namespace pdiff::diagnosis
