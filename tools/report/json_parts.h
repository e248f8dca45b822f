#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

// What the JSON reports share.
namespace pdiff {

class Gate;
struct Drift;
struct TensorDrift;

using Json = nlohmann::ordered_json;

/// Adds the format version, and gives the text.
std::string finish(Json report);

/// JSON has no infinities, and null means an exact match. Total losses get numbers that every comparison rejects.
Json decibels_json(double sqnr);
Json tensor_json(const TensorDrift& tensor);
/// Adds the keys of an output that has a tolerance.
void add_mismatches(Json& json, const Drift& drift);
Json gate_json(const Gate& gate);

template <class T, class Convert, class Array = Json>
Array array_of(const std::vector<T>& items, Convert convert) {
  Array array = Array::array();
  for (const T& item : items) array.push_back(convert(item));
  return array;
}

}  // namespace pdiff
