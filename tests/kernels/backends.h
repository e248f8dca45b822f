#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "kernels/isa.h"
#include "kernels/parallel.h"
#include "kernels/random.h"

namespace pdiff::kernels {

using Values = std::vector<float>;

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <class Check>
void on_every_isa(const Check& check) {
  const Isa original = active_isa();
  for (const Isa isa : available_isas()) {
    SCOPED_TRACE(std::string(name_of(isa)));
    set_isa(isa);
    check();
  }
  set_isa(original);
}

/// Runs `check` on each ISA, with the work cut up for one, two and seven threads.
template <class Check>
void on_every_backend(const Check& check) {
  for (const int threads : {1, 2, 7}) {
    SCOPED_TRACE("threads " + std::to_string(threads));
    set_thread_count(threads);
    on_every_isa(check);
  }
  set_thread_count(0);
}

/// All NaNs count as one.
inline uint32_t canonical_bits(float x) { return std::bit_cast<uint32_t>(std::isnan(x) ? kNan : x); }

inline testing::AssertionResult same_bits(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the lengths differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (canonical_bits(actual[i]) == canonical_bits(expected[i])) continue;
    return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

inline Values normal_values(Random& random, int64_t count, double deviation = 1) {
  Values values(count);
  for (float& value : values) value = static_cast<float>(random.normal() * deviation);
  return values;
}

/// Zeros, infinities, NaN, the ends of float32 and a few plain numbers, with both signs.
inline Values special_values() {
  Values values;
  for (const float size :
       {0.0F, 0x1p-149F, 0x1p-130F, 0x1p-126F, 0.25F, 0.5F, 1.0F, 1.5F, 2.0F, 2.5F, 3.0F, 5.0F, 95.0F, 0x1.fffffep22F,
        0x1.000002p23F, 1e30F, std::numeric_limits<float>::max(), kInf, kNan}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

/// The special values, then arbitrary bit patterns mixed with ordinary values, then ordinary values alone.
inline Values wild_values(Random& random, int64_t count) {
  Values values = special_values();
  while (std::ssize(values) < count) {
    const bool arbitrary = std::ssize(values) < count / 2 && random.below(2) == 0;
    values.push_back(arbitrary ? std::bit_cast<float>(static_cast<uint32_t>(random.bits()))
                               : static_cast<float>(random.normal() * 4));
  }
  values.resize(count);
  return values;
}

}  // namespace pdiff::kernels
