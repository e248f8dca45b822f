#include "runtime/precision/policy.h"

#include <algorithm>

#include "runtime/graph/error.h"
#include "runtime/graph/suggest.h"
#include "runtime/precision/selector.h"

namespace pdiff {
namespace {

Policy policy_named(std::string_view precision) {
  std::vector<std::string> names;
  for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
    Policy policy{.activations = type};
    if (policy.name() == precision) return policy;
    names.push_back(policy.name());
  }
  fail("unknown precision '{}'{}", precision, suggest(precision, names));
}

void check_selectors(const Policy& policy, const std::vector<const Model*>& models) {
  for (const std::string& pattern : policy.keep_fp32) {
    const Selector selector(pattern);
    bool matched = false;
    std::vector<std::string> names;
    for (const Model* model : models) {
      for_each_node(model->graph, [&](const Node& node) {
        matched = matched || selector.matches(node);
        if (!matched) names.insert(names.end(), {node.label(), node.op});
      });
    }
    if (!matched) fail("'{}' matches no node name, scope or operator type{}", pattern, suggest(pattern, names));
  }
}

}  // namespace

std::string Policy::name() const { return emulates() ? std::string(format_of(activations).value().name) : "fp32"; }

Policy resolve_policy(const PolicyOptions& options, std::string_view default_precision,
                      const std::vector<const Model*>& models) {
  Policy policy = policy_named(options.precision.value_or(std::string(default_precision)));
  policy.keep_fp32 = options.keep_fp32;
  policy.keep_casts = options.keep_casts;
  require(policy.emulates() || (policy.keep_fp32.empty() && !policy.keep_casts),
          "--keep-fp32 and --keep-casts need a narrow --precision: a model as written is not changed");
  check_selectors(policy, models);
  return policy;
}

}  // namespace pdiff
