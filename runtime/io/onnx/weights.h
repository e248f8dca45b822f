#pragma once

#include <cstdint>
#include <string>

#include "runtime/io/onnx/source.h"

namespace pdiff {

/// Undefined for strings, complex numbers and unknown codes.
DType dtype_or_undefined(int64_t code);

/// Where in a sidecar a tensor lies.
struct Extent {
  std::string location;
  int64_t offset = 0;
  int64_t length = 0;
};

bool is_external(const onnx::TensorProto& proto);
Extent extent_of(const onnx::TensorProto& proto);

/// Checks the sizes now and decodes on first use. A type that we lack is an error only then.
Weight read_weight(const onnx::TensorProto& proto, ModelSource& source);
Weight read_weight(const onnx::SparseTensorProto& proto, ModelSource& source);

/// Whether its origin's message still holds its values.
bool is_untouched(const Weight& weight);

}  // namespace pdiff
