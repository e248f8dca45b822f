#include "runtime/precision/selector.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

namespace pdiff {
namespace {

/// "a.b/c" as "/a/b/c/".
std::string as_path(std::string name) {
  std::replace(name.begin(), name.end(), '.', '/');
  if (!name.starts_with('/')) name.insert(0, "/");
  if (!name.ends_with('/')) name += '/';
  return name;
}

bool glob(const std::string& pattern, const std::string& text) {
  return fnmatch(pattern.c_str(), text.c_str(), FNM_NOESCAPE) == 0;
}

}  // namespace

Selector::Selector(std::string pattern)
    : pattern_(std::move(pattern)), path_pattern_((pattern_.starts_with('/') ? "" : "*") + as_path(pattern_) + "*") {}

bool Selector::matches(const Node& node) const {
  if (pattern_.empty()) return false;
  return pattern_ == node.label() || glob(pattern_, node.op) || glob(path_pattern_, as_path(node.label())) ||
         (!node.scope.empty() && glob(path_pattern_, as_path(node.scope)));
}

}  // namespace pdiff
