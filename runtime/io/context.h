#pragma once

#include <string_view>

#include "runtime/graph/error.h"

namespace pdiff {

/// Runs `work`, and puts `place` before the message of any error.
template <class Work>
decltype(auto) within(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

}  // namespace pdiff
