#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace pdiff::kernels {

enum class Isa { portable, avx2, avx512, neon };

std::string_view name_of(Isa isa);
std::optional<Isa> isa_named(std::string_view name);

/// What this build and this CPU can run, slowest first.
std::vector<Isa> available_isas();

/// The fastest available one, until `set_isa` chooses another.
Isa active_isa();

/// Throws std::invalid_argument unless `isa` is available.
void set_isa(Isa isa);

}  // namespace pdiff::kernels
