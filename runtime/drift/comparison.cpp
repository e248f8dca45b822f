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

bool Gate::admits(const kernels::DriftStatistics& statistics) const {
  return statistics.nonfinite_mismatches == 0 && (!min_sqnr_db || statistics.sqnr_db() >= *min_sqnr_db) &&
         (!min_cosine || statistics.cosine() >= *min_cosine);
}

bool Gate::admits(const RunReport& run) const {
  return admits_outputs(run) && std::none_of(run.findings.begin(), run.findings.end(),
                                             [](const Finding& finding) { return finding.destroys_output; });
}

bool Gate::admits_outputs(const RunReport& run) const {
  return std::all_of(run.outputs.begin(), run.outputs.end(),
                     [&](const TensorDrift& output) { return admits(output.statistics); });
}

}  // namespace pdiff
