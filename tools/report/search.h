#pragma once

#include <string>
#include <vector>

#include "runtime/drift/search/search.h"
#include "tools/report/remedy.h"
#include "tools/report/text.h"

namespace pdiff {

/// The files that a search's answer went into. Each may be empty.
struct SearchFiles {
  std::string policy;
  std::string nodes;
  std::string pulsar2;
};

std::string to_text(const SearchReport& report, const SearchFiles& files, const Invocation& invocation,
                    TextStyle style);
std::string to_json(const SearchReport& report, const SearchFiles& files, const Invocation& invocation);

/// The float32 nodes, one to a line.
std::string to_node_list(const SearchReport& report);

}  // namespace pdiff
