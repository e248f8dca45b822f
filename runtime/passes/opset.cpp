#include "runtime/passes/opset.h"

#include <algorithm>
#include <utility>

#include "runtime/graph/error.h"
#include "runtime/ops/core/registry.h"
#include "runtime/passes/core/building.h"

namespace pdiff {
namespace {

using namespace passes;

constexpr int kOldestRaised = 9;

bool crosses(const Node& node, int change, int version) { return node.opset < change && change <= version; }

bool cannot_reach(const Node& node, int version) {
  if (!node.domain.empty() || node.opset >= version) return false;
  return node.opset < kOldestRaised || node.is("Upsample") || (node.is("Resize") && crosses(node, 11, version)) ||
         (node.is("Resize") && crosses(node, 13, version) &&
          node.get_string("coordinate_transformation_mode", "") == "tf_half_pixel_for_nn") ||
         (node.is("BatchNormalization") && crosses(node, 14, version) && node.outputs.size() > 1) ||
         (node.is("GroupNormalization") && crosses(node, 21, version));
}

/// An attribute that became an input.
struct Moved {
  std::string_view op;  // "Reduce" stands for the rest of that family
  int version;
  std::string_view attribute;
  size_t input;
};

constexpr Moved kMoved[] = {{"Slice", 10, "starts", 1},   {"Slice", 10, "ends", 2},     {"Slice", 10, "axes", 3},
                            {"TopK", 10, "k", 1},         {"Clip", 11, "min", 1},       {"Clip", 11, "max", 2},
                            {"Pad", 11, "pads", 1},       {"Pad", 11, "value", 2},      {"Dropout", 12, "ratio", 1},
                            {"Squeeze", 13, "axes", 1},   {"Unsqueeze", 13, "axes", 1}, {"Split", 13, "split", 1},
                            {"ReduceSum", 13, "axes", 1}, {"Reduce", 18, "axes", 1},    {"DFT", 20, "axis", 2}};

void move_to_input(Network& network, Vertex& vertex, const Moved& moved) {
  Node& node = vertex.node;
  const auto attribute = std::ranges::find(node.attributes, moved.attribute, &Attribute::name);
  if (attribute == node.attributes.end()) return;
  Wire* input = nullptr;
  if (const auto* number = std::get_if<float>(&attribute->value)) {
    const bool typed = vertex.in(0) != nullptr && vertex.in(0)->dtype != DType::undefined && !node.is("Dropout");
    input = add_filled(network, typed ? vertex.in(0)->dtype : DType::f32, {}, *number);
  } else if (const auto* integer = std::get_if<int64_t>(&attribute->value)) {
    input = network.constant(Tensor::of_ints(node.is("TopK") ? Shape{1} : Shape{}, {*integer}));
  } else {
    input = network.ints(node.get_ints(moved.attribute));
  }
  node.attributes.erase(attribute);
  network.set_input(vertex, moved.input, input);
}

/// Before opset 13 these work on all the axes from `axis` on.
void unflatten_softmax(Network& network, Vertex& vertex, int version) {
  const int64_t axis = vertex.node.get_int("axis", 1);
  Wire* x = vertex.in(0);
  require(x != nullptr, "node '{}' has no input", vertex.node.label());
  vertex.node.set("axis", int64_t{-1});
  if (axis == -1 || axis == x->rank() - 1) return;
  vertex.node.opset = version;
  Wire* rows = network.add(vertex.node.op, {network.add("Flatten", {x}, {{"axis", axis}})}, vertex.node.attributes);
  network.replace(vertex.out(), network.add("Reshape", {rows, network.add("Shape", {x})}));
}

void raise_node(Network& network, Vertex& vertex, int version) {
  Node& node = vertex.node;
  const auto changed = [&](std::string_view op, int change) { return node.is(op) && crosses(node, change, version); };
  network.insert_before(vertex);
  if (changed("DFT", 20) && !node.has("axis")) node.set("axis", int64_t{1});
  for (const Moved& moved : kMoved) {
    const bool applies = moved.op == "Reduce" ? node.op.starts_with(moved.op) : node.op == moved.op;
    if (applies && crosses(node, moved.version, version)) move_to_input(network, vertex, moved);
  }
  if (changed("Scatter", 11)) node.op = "ScatterElements";
  // From 13 on, onnx 1.22's checker fails on the operator's own default.
  if (node.is("MeanVarianceNormalization") && !node.has("axes")) node.set("axes", std::vector<int64_t>{0, 2, 3});
  if (changed("RoiAlign", 16)) node.set("coordinate_transformation_mode", std::string("output_half_pixel"));
  if (changed("Split", 18) && vertex.in(1) == nullptr) node.set("num_outputs", std::ssize(vertex.outputs));
  if (changed("GridSample", 20) && node.get_string("mode", "").starts_with("bi")) {
    node.set("mode", node.get_string("mode", "").substr(2));
  }
  if (changed("Softmax", 13) || changed("LogSoftmax", 13) || changed("Hardmax", 13))
    unflatten_softmax(network, vertex, version);
  node.opset = version;
}

}  // namespace

void passes::raise_nodes(Network& network, int version) {
  for (Vertex& vertex : network.vertices()) {
    if (!vertex.removed && vertex.node.domain.empty() && vertex.node.opset < version)
      raise_node(network, vertex, version);
  }
  network.edit_subgraphs([version](Network& inner) { raise_nodes(inner, version); });
}

int standard_opset(const Model& model) {
  const auto found = model.opsets.find("");
  return found != model.opsets.end() ? found->second : 0;
}

std::string obstacle_to_opset(const Graph& graph, int version) {
  std::string obstacle;
  for_each_node(graph, [&](const Node& node) {
    if (obstacle.empty() && cannot_reach(node, version)) {
      obstacle = fmt::format("node '{}' ({}) cannot be brought from opset {} to {}", node.label(), node.op, node.opset,
                             version);
    }
  });
  return obstacle;
}

void raise_opset(Model& model, int version) {
  version = std::max(version, standard_opset(model));
  int oldest = kNewestOpset;
  for_each_node(model.graph, [&](const Node& node) {
    if (!node.domain.empty()) return;
    oldest = std::min(oldest, node.opset);
    version = std::max(version, node.opset);
  });
  if (oldest < version) {
    const std::string obstacle = obstacle_to_opset(model.graph, version);
    require(obstacle.empty(), "{}", obstacle);
    Network network(std::move(model.graph));
    raise_nodes(network, version);
    model.graph = network.finish();
  }
  if (version > 0) model.opsets[""] = version;
}

}  // namespace pdiff
