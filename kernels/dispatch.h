#pragma once

#include "kernels/isa.h"

namespace pdiff::kernels {

/// A kernel family declares a `Table` of function pointers, and its file in simd/ ends with PDIFF_EXPORT_KERNELS.
template <class Table, Isa isa>
const Table& compiled_kernels();

template <class Table>
const Table& active_kernels() {
  switch (active_isa()) {
#ifdef __x86_64__
    case Isa::avx2: return compiled_kernels<Table, Isa::avx2>();
    case Isa::avx512: return compiled_kernels<Table, Isa::avx512>();
#else
    case Isa::neon: return compiled_kernels<Table, Isa::neon>();
#endif
    default: return compiled_kernels<Table, Isa::portable>();
  }
}

}  // namespace pdiff::kernels

/// At global scope. `table` is a constexpr `Table` in the namespace pdiff::kernels::PDIFF_ISA.
#define PDIFF_EXPORT_KERNELS(Table, table)                 \
  namespace pdiff::kernels {                               \
  template <>                                              \
  const Table& compiled_kernels<Table, Isa::PDIFF_ISA>() { \
    return PDIFF_ISA::table;                               \
  }                                                        \
  }
