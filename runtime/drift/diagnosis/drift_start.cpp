#include "runtime/drift/diagnosis/drift_start.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "runtime/inputs/dataflow.h"

namespace pdiff::diagnosis {

std::optional<size_t> find_drift_start(const Graph& reference, const RunReport& run, const Gate& gate) {
  std::unordered_set<std::string> on_path;
  for (const TensorDrift& output : run.outputs) {
    if (!gate.admits(output)) on_path.insert(output.name);
  }
  if (on_path.empty()) return std::nullopt;
  std::unordered_map<std::string_view, size_t> compared;
  for (size_t index = 0; index < run.tensors.size(); ++index) compared.emplace(run.tensors[index].name, index);

  std::optional<size_t> start;
  for (auto node = reference.nodes.rbegin(); node != reference.nodes.rend(); ++node) {
    if (is_one_of(*node, {"Shape", "Size"})) continue;
    for (const std::string& output : node->outputs) {
      if (!on_path.contains(output)) continue;
      if (const auto found = compared.find(output); found != compared.end()) {
        if (gate.admits(run.tensors[found->second])) continue;
        start = found->second;
      }
      for (std::string& name : names_read_by(*node)) on_path.insert(std::move(name));
    }
  }
  return start;
}

}  // namespace pdiff::diagnosis
