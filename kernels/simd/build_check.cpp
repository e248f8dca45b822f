#include "kernels/simd/simd.h"

static_assert(pdiff::kernels::PDIFF_ISA::Arch::supported(), "the compiler's flags do not enable this ISA");
