#include "runtime/drift/search/rewrites.h"

#include <algorithm>

#include "runtime/passes/bake_rope.h"
#include "runtime/passes/optimize.h"

namespace pdiff::searching {

std::optional<SearchReport::Rewrite> next_rewrite(const std::vector<Finding>& findings,
                                                  const std::vector<SearchReport::Rewrite>& tried,
                                                  std::optional<int64_t> max_length) {
  for (const Finding& finding : findings) {
    const Cure::Rewrite kind = finding.cure.rewrite;
    if (kind == Cure::Rewrite::none || std::ranges::contains(tried, kind, &SearchReport::Rewrite::kind)) continue;
    return SearchReport::Rewrite{kind, max_length.value_or(finding.cure.max_length),
                                 kind == Cure::Rewrite::clamp_mask ? mask_value_for(finding.cure.format) : 0};
  }
  return std::nullopt;
}

Model rewritten(const Model& model, const SearchReport::Rewrite& rewrite) {
  PassReport report;
  if (rewrite.kind == Cure::Rewrite::bake_rope) return bake_rope(model, rewrite.max_length, report);
  return optimize(model, {.passes = {"clamp-mask"}, .mask_value = rewrite.mask_value}, report);
}

}  // namespace pdiff::searching
