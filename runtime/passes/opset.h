#pragma once

#include <string>

#include "runtime/graph/graph.h"

namespace pdiff {

/// The version of ONNX's own domain that the model imports; 0 if it imports none.
int standard_opset(const Model& model);

/// Names a node that cannot be brought to this version; empty if all can.
std::string obstacle_to_opset(const Graph& graph, int version);

/// Brings every standard node, in subgraphs too, to `version`, or to the newest version that the model or any node
/// already has if that is higher. Throws where there is an obstacle.
void raise_opset(Model& model, int version = 0);

namespace passes {

class Network;

/// The same step on a graph that is being edited and has no obstacle.
void raise_nodes(Network& network, int version);

}  // namespace passes
}  // namespace pdiff
