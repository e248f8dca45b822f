#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/graph/error.h"
#include "runtime/passes/core/network.h"

namespace pdiff::passes {

/// The longest tensor whose elements are followed one by one.
inline constexpr int64_t kMaxElements = 64;
/// The deepest computation behind a constant. Each step is a few stack frames when it is read.
inline constexpr int kMaxPendingSteps = 64;

/// Shapes that fit in no run.
class Contradiction : public Error {
 public:
  using Error::Error;
};

/// Fills in what follows for a node's outputs from what is known of its inputs. Loads no more than a few numbers.
void infer_facts(Vertex& vertex, Symbols& symbols);
/// Parts of that. They leave unknown what they cannot tell, and throw for a malformed node.
void infer_shapes(Vertex& vertex, Symbols& symbols);
void infer_elements(Vertex& vertex, Symbols& symbols);

void set_constant(Wire& wire, Weight weight);
void copy_facts(const Wire& from, Wire& to);

/// Runs one node. An undefined tensor is an omitted input.
std::vector<Tensor> evaluate_node(const Node& node, const std::vector<Tensor>& inputs);
/// Runs one standard operator of a recent opset.
Tensor evaluate_op(std::string_view op, const std::vector<Tensor>& inputs, std::vector<Attribute> attributes = {});

}  // namespace pdiff::passes
