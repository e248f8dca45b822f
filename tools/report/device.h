#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "tools/report/text.h"

// What reports say about NPU recipes and real devices.
namespace pdiff {

struct Comparison;
struct EdgeQuantization;
struct ExportedGraph;
struct WrittenInputs;

/// These give nothing for a comparison without a vendor's recipe or a device.
std::vector<Table> device_tables(const Comparison& comparison);
void add_device_text(Page& page, const Comparison& comparison);
nlohmann::ordered_json device_json(const Comparison& comparison);

/// "uint8, scale 0.02, zero point 128".
std::string describe(const EdgeQuantization& edge);
nlohmann::ordered_json edge_json(const EdgeQuantization& edge);

std::string to_text(const WrittenInputs& written, TextStyle style);
std::string to_text(const std::vector<ExportedGraph>& graphs, TextStyle style);
std::string to_json(const std::vector<ExportedGraph>& graphs);

}  // namespace pdiff
