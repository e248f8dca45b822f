#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "backends.h"

namespace pdiff::kernels {

class Dice {
 public:
  explicit Dice(int seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) { return low + random_.below(high - low + 1); }
  int64_t one_of(std::initializer_list<int64_t> choices) {
    return choices.begin()[between(0, static_cast<int64_t>(choices.size()) - 1)];
  }
  /// At or next to one of the edges.
  int64_t near(std::initializer_list<int64_t> edges) { return std::max<int64_t>(one_of(edges) + between(-1, 1), 1); }

  Values noise(int64_t count) {
    Values values(count);
    for (float& value : values) value = static_cast<float>(between(-(1 << 23), 1 << 23)) * 0x1p-23F;
    return values;
  }
  Values integers(int64_t count, IntegerRange range) {
    Values values(count);
    for (float& value : values) {
      value = static_cast<float>(one_of({range.min, range.max, between(range.min, range.max)}));
    }
    return values;
  }

 private:
  Random random_;
};

inline constexpr float kUnwritten = 12345.678F;

}  // namespace pdiff::kernels
