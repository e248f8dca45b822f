#include "runtime/drift/finding.h"

#include <array>

namespace pdiff {

std::string_view name_of(FindingKind kind) {
  constexpr std::array kNames{"large-angle", "overflow",          "underflow",    "mask-constant", "range-outlier",
                              "clipping",    "collapsed-channel", "cancellation", "amplification"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace pdiff
