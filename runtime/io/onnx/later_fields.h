#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/io/onnx/source.h"

// Fields that ONNX added after 1.12. Built against that release, they arrive as unknown fields.

namespace pdiff {

/// Empty if the node's `metadata_props` lack the key.
std::string metadata_value(const onnx::NodeProto& node, std::string_view key);

std::string overload_of(const onnx::NodeProto& node);
std::string overload_of(const onnx::FunctionProto& function);

std::vector<const onnx::AttributeProto*> attribute_defaults(const onnx::FunctionProto& function, ModelSource& source);

}  // namespace pdiff
