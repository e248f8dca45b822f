#pragma once

#include "runtime/io/mapped_file.h"
#include "runtime/io/onnx/source.h"

namespace pdiff {

/// Fills an empty message from a model file, or returns false. The data of the main graph's large initializers stays in
/// the file, listed in `ModelSource::data_in_file`, because protobuf would copy every byte.
bool parse_leaving_weights(const Bytes& file, onnx::ModelProto& proto, ModelSource& source);

}  // namespace pdiff
