#include "kernels/random.h"

#include <cmath>
#include <stdexcept>

#include "kernels/scalar_math.h"

namespace pdiff::kernels {

Random::Random(uint64_t seed, std::string_view stream) : state_(seed) {
  for (const char letter : stream) state_ = bits() ^ static_cast<unsigned char>(letter);
  state_ = bits();
}

// SplitMix64, by Steele, Lea and Flood.
uint64_t Random::bits() {
  uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

int64_t Random::below(int64_t bound) {
  if (bound <= 0) throw std::invalid_argument("a random integer needs a positive bound");
  const auto range = static_cast<uint64_t>(bound);
  const uint64_t surplus = -range % range;  // so many draws would favour the low results
  uint64_t draw = bits();
  while (draw < surplus) draw = bits();
  return static_cast<int64_t>(draw % range);
}

double Random::uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

// Marsaglia's polar method.
double Random::normal() {
  while (true) {
    const double x = 2 * uniform() - 1;
    const double y = 2 * uniform() - 1;
    const double square = x * x + y * y;
    if (square > 0 && square < 1) return x * std::sqrt(-2 * scalar::log(square) / square);
  }
}

}  // namespace pdiff::kernels
