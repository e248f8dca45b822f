#include "runtime/io/module_path.h"

namespace pdiff {

std::string scope_from_name_scopes(std::string_view list) {
  // The last entry names the operation, and the one before it the innermost module.
  const size_t end = list.rfind("', '");
  if (end == std::string_view::npos) return "";
  list = list.substr(0, end);
  std::string path(list.substr(list.rfind('\'') + 1));
  for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
    const size_t after_digits = path.find_first_not_of("0123456789", dot + 1);
    const bool is_index = after_digits == std::string::npos || path[after_digits] == '.';
    if (!is_index) path[dot] = '/';
  }
  return path;
}

std::string scope_from_node_name(std::string_view name) {
  if (name.starts_with('/')) name.remove_prefix(1);
  const size_t slash = name.rfind('/');
  return slash == std::string_view::npos ? "" : std::string(name.substr(0, slash));
}

}  // namespace pdiff
