#pragma once

#include <optional>
#include <vector>

#include "runtime/drift/search/search.h"

namespace pdiff::searching {

/// The first rewrite that a finding calls for and that is not among `tried`.
std::optional<SearchReport::Rewrite> next_rewrite(const std::vector<Finding>& findings,
                                                  const std::vector<SearchReport::Rewrite>& tried,
                                                  std::optional<int64_t> max_length);

/// Throws where the model does not allow it.
Model rewritten(const Model& model, const SearchReport::Rewrite& rewrite);

}  // namespace pdiff::searching
