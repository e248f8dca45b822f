#include <nlohmann/json.hpp>

#include "runtime/drift/device_export.h"
#include "runtime/drift/device_report.h"
#include "runtime/precision/vendors/edge_quantization.h"
#include "tools/report/device.h"
#include "tools/report/json_parts.h"

namespace pdiff {
namespace {

Json tensors_json(const std::vector<TensorDrift>& tensors) {
  Json array = Json::array();
  for (const TensorDrift& tensor : tensors) array.push_back(tensor_json(tensor));
  return array;
}

Json pulsar2_json(const DeviceReport::Pulsar2& pulsar2) {
  Json variations = Json::array();
  for (const RecipeVariation& variation : pulsar2.variations) {
    Json& entry = variations.emplace_back(Json{{"float_layers", variation.float_layers},
                                               {"smoothing", variation.smoothing},
                                               {"float_weights", variation.float_weights},
                                               {"sqnr_db", decibels_json(variation.sqnr_db)}});
    if (variation.clamped_mask_sqnr_db) entry["clamped_mask_sqnr_db"] = decibels_json(*variation.clamped_mask_sqnr_db);
  }
  return {{"analysis", pulsar2.per_layer ? "PerLayer" : "EndToEnd"},
          {"not_modelled", pulsar2.not_modelled},
          {"variations", variations}};
}

}  // namespace

Json device_json(const Comparison& comparison) {
  Json result = Json::object();
  if (!comparison.device) return result;
  const DeviceReport& report = *comparison.device;
  if (report.pulsar2) result["pulsar2"] = pulsar2_json(*report.pulsar2);
  if (report.left_to_qdq) result["left_to_qdq"] = *report.left_to_qdq;
  if (!report.against_emulation.empty()) result["against_emulation"] = tensors_json(report.against_emulation);
  return result;
}

Json edge_json(const EdgeQuantization& edge) {
  return {{"type", name_of(edge.codes)},
          {"scale", edge.scales},
          {"zero_point", std::vector<int64_t>(edge.zero_points.begin(), edge.zero_points.end())},
          {"axis", edge.scales.size() > 1 ? Json(edge.axis) : Json()}};
}

std::string to_json(const std::vector<ExportedGraph>& graphs) {
  Json array = Json::array();
  for (const ExportedGraph& graph : graphs) {
    array.push_back({{"model", graph.source},
                     {"folder", graph.folder},
                     {"inputs", graph.inputs},
                     {"nodes_before", graph.nodes_before},
                     {"nodes_after", graph.nodes_after},
                     {"float_layers", graph.float_layers},
                     {"samples", graph.samples},
                     {"outputs", tensors_json(graph.outputs)},
                     {"assumptions", graph.assumptions},
                     {"warnings", graph.warnings}});
  }
  return finish({{"graphs", array}});
}

}  // namespace pdiff
