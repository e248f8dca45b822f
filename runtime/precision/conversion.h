#pragma once

#include "runtime/precision/emulation.h"

namespace pdiff {

/// The emulated model in standard operators, so that it gives the emulation's bits. Formats with scales become Q/DQ
/// pairs in a float32 graph; bf16 and fp16 become declared types, also of the inputs and outputs unless
/// `keep_io_types`. New weights are computed one at a time as the model is saved.
Emulation convert_model(const Model& model, Policy policy, bool keep_io_types = false);

}  // namespace pdiff
