#pragma once

#include "runtime/io/onnx/source.h"

namespace pdiff {

/// Builds the model, with its local functions inlined and its nodes sorted.
Model read_model(const onnx::ModelProto& proto, ModelSource& source);

/// Without an origin.
ValueInfo read_value_info(const onnx::ValueInfoProto& proto);

/// The declared kind, or for old files that of the field in use.
onnx::AttributeProto::AttributeType kind_of(const onnx::AttributeProto& attribute);

}  // namespace pdiff
