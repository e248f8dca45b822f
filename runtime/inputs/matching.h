#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/io/tensor_files.h"

namespace pdiff {

/// For each wanted tensor, the index of the one that serves it.
struct Matching {
  std::vector<std::optional<size_t>> sources;
  bool by_position = false;  // somewhere, names did not decide
};

/// Matches equal names, then names that differ only in case and punctuation, where just one does.
Matching match_names(const std::vector<std::string>& wanted, const std::vector<std::string>& offered);

/// By name, else by position: for a series such as arr_0, arr_1, or where there is one of each.
Matching match_tensors(const std::vector<std::string>& wanted, const std::vector<StoredTensor>& offered);

/// For each input of `to`, the input of `from` that means the same. Throws where that is not clear.
Matching match_inputs(const Model& from, const Model& to);

std::vector<std::string> names_of(const std::vector<ValueInfo>& values);

/// Lower case, with '_' for all but letters and digits, and none at the start.
std::string plain_name(std::string_view name);

/// Whether one of the words occurs in the name, in any case.
bool mentions(std::string_view name, std::initializer_list<std::string_view> words);

}  // namespace pdiff
