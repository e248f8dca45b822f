#pragma once

#include <cstdint>
#include <string_view>

namespace pdiff::kernels {

/// A seeded generator that draws the same values on every platform.
class Random {
 public:
  /// Streams of different names are independent.
  explicit Random(uint64_t seed, std::string_view stream = {});

  uint64_t bits();
  /// In [0, bound).
  int64_t below(int64_t bound);
  /// In [0, 1).
  double uniform();
  double normal();

 private:
  uint64_t state_;
};

}  // namespace pdiff::kernels
