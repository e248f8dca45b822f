#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/graph/tensor.h"

namespace pdiff {

/// A PNG or JPEG file as uint8 [height, width, 3] in RGB order. Transparency is dropped.
Tensor decode_image(std::string_view bytes);

}  // namespace pdiff
