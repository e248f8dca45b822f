#include "runtime/io/onnx/later_fields.h"

#include <google/protobuf/unknown_field_set.h>

#include <type_traits>

#include "runtime/graph/error.h"

namespace pdiff {
namespace {

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

constexpr int kNodeOverload = 8;
constexpr int kNodeMetadata = 9;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;

/// The values of an unknown string or message field.
template <class Fields>
std::vector<std::string> values_of(const Fields& fields, int number) {
  if constexpr (std::is_same_v<Fields, UnknownFieldSet>) {
    std::vector<std::string> values;
    for (int i = 0; i < fields.field_count(); ++i) {
      const UnknownField& field = fields.field(i);
      if (field.number() == number && field.type() == UnknownField::TYPE_LENGTH_DELIMITED) {
        values.emplace_back(field.length_delimited());
      }
    }
    return values;
  } else {  // protobuf's lite runtime keeps them as bytes
    UnknownFieldSet parsed;
    require(parsed.ParseFromString(fields), "a field is damaged");
    return values_of(parsed, number);
  }
}

template <class Proto>
std::string overload(const Proto& proto, int number) {
  if constexpr (requires { proto.overload(); }) {
    return proto.overload();
  } else {
    const std::vector<std::string> values = values_of(proto.unknown_fields(), number);
    return values.empty() ? "" : values.back();
  }
}

template <class Proto>
std::string metadata(const Proto& node, std::string_view key) {
  if constexpr (requires { node.metadata_props(); }) {
    for (const auto& entry : node.metadata_props()) {
      if (entry.key() == key) return entry.value();
    }
  } else {
    onnx::StringStringEntryProto entry;
    for (const std::string& bytes : values_of(node.unknown_fields(), kNodeMetadata)) {
      if (entry.ParseFromString(bytes) && entry.key() == key) return entry.value();
    }
  }
  return "";
}

template <class Proto>
std::vector<const onnx::AttributeProto*> defaults(const Proto& function, ModelSource& source) {
  std::vector<const onnx::AttributeProto*> attributes;
  if constexpr (requires { function.attribute_proto(); }) {
    for (const auto& attribute : function.attribute_proto()) attributes.push_back(&attribute);
  } else {
    for (const std::string& bytes : values_of(function.unknown_fields(), kFunctionDefaults)) {
      auto& attribute = source.make<onnx::AttributeProto>();
      require(attribute.ParseFromString(bytes), "an attribute default of function '{}' is damaged", function.name());
      attributes.push_back(&attribute);
    }
  }
  return attributes;
}

}  // namespace

std::string metadata_value(const onnx::NodeProto& node, std::string_view key) { return metadata(node, key); }
std::string overload_of(const onnx::NodeProto& node) { return overload(node, kNodeOverload); }
std::string overload_of(const onnx::FunctionProto& function) { return overload(function, kFunctionOverload); }

std::vector<const onnx::AttributeProto*> attribute_defaults(const onnx::FunctionProto& function, ModelSource& source) {
  return defaults(function, source);
}

}  // namespace pdiff
