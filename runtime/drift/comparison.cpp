#include "runtime/drift/comparison.h"

#include <algorithm>

#include "runtime/graph/error.h"

namespace pdiff {

TensorScope tensor_scope_named(const std::string& name) {
  if (name == "outputs") return TensorScope::outputs;
  if (name == "layers") return TensorScope::layers;
  require(name == "all", "expected outputs, layers or all, not '{}'", name);
  return TensorScope::all;
}

bool outputs_pass(const RunReport& run, const Gate& gate) {
  return std::ranges::all_of(run.outputs, [&](const TensorDrift& output) { return gate.admits(output); });
}

bool passes(const RunReport& run, const Gate& gate) {
  return outputs_pass(run, gate) && std::ranges::none_of(run.findings, &Finding::destroys_output);
}

}  // namespace pdiff
