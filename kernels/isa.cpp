#include "kernels/isa.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <stdexcept>
#include <string>

namespace pdiff::kernels {
namespace {

constexpr std::array<std::string_view, 4> kNames{"portable", "avx2", "avx512", "neon"};

std::atomic<Isa>& chosen_isa() {
  static std::atomic<Isa> isa{available_isas().back()};
  return isa;
}

}  // namespace

std::string_view name_of(Isa isa) { return kNames.at(static_cast<size_t>(isa)); }

std::optional<Isa> isa_named(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<Isa>(found - kNames.begin());
}

std::vector<Isa> available_isas() {
#ifdef __x86_64__
  __builtin_cpu_init();
  // Every CPU with AVX2 and FMA also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {Isa::portable};
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    return {Isa::portable, Isa::avx2, Isa::avx512};
  }
  return {Isa::portable, Isa::avx2};
#else
  return {Isa::portable, Isa::neon};
#endif
}

Isa active_isa() { return chosen_isa().load(std::memory_order_relaxed); }

void set_isa(Isa isa) {
  const std::vector<Isa> available = available_isas();
  if (std::find(available.begin(), available.end(), isa) == available.end()) {
    throw std::invalid_argument("this CPU cannot run " + std::string(name_of(isa)));
  }
  chosen_isa().store(isa, std::memory_order_relaxed);
}

}  // namespace pdiff::kernels
