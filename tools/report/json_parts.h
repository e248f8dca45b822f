#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

// What the JSON reports share.
namespace pdiff {

struct TensorDrift;

using Json = nlohmann::ordered_json;

/// Adds the format version, and gives the text.
std::string finish(Json report);

/// JSON has no infinities, and null means an exact match. Total losses get numbers that every comparison rejects.
Json decibels_json(double sqnr);
Json tensor_json(const TensorDrift& tensor);

}  // namespace pdiff
