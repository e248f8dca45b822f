#include "runtime/io/onnx/parsing.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "kernels/function_ref.h"
#include "runtime/io/onnx/functions.h"

namespace pdiff {
namespace {

using google::protobuf::MessageLite;
using google::protobuf::internal::WireFormatLite;

class Stream : public google::protobuf::io::CodedInputStream {
 public:
  explicit Stream(std::string_view bytes)
      : CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int>(bytes.size())) {
    // A subgraph is three messages deep. The slack lets the reader, which knows the cause, be the one that refuses.
    SetRecursionLimit(16 * kMaxNesting);
  }
};

bool merge(std::string_view bytes, MessageLite& message) {
  Stream stream(bytes);
  return message.MergeFromCodedStream(&stream) && stream.ConsumedEntireMessage();
}

/// Merges the fields in order, but hands the content of each large one with this number to `take`.
bool merge_except(std::string_view bytes, MessageLite& message, int number, FunctionRef<bool(std::string_view)> take) {
  constexpr uint32_t kLarge = 16 << 10;
  const uint32_t wanted = WireFormatLite::MakeTag(number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
  Stream stream(bytes);
  size_t merged = 0;
  for (size_t start = 0; start < bytes.size(); start = stream.CurrentPosition()) {
    if (const uint32_t tag = stream.ReadTag(); tag != wanted) {
      if (!WireFormatLite::SkipField(&stream, tag)) return false;
      continue;
    }
    uint32_t size = 0;
    if (!stream.ReadVarint32(&size) || size > bytes.size() || !stream.Skip(static_cast<int>(size))) return false;
    if (size < kLarge) continue;
    const size_t end = stream.CurrentPosition();
    if (!merge(bytes.substr(merged, start - merged), message) || !take(bytes.substr(end - size, size))) return false;
    merged = end;
  }
  return merge(bytes.substr(merged), message);
}

}  // namespace

bool parse_leaving_weights(const Bytes& file, onnx::ModelProto& proto, ModelSource& source) {
  const auto take_initializer = [&](std::string_view bytes) {
    onnx::TensorProto& tensor = *proto.mutable_graph()->add_initializer();
    const bool parsed = merge_except(bytes, tensor, onnx::TensorProto::kRawDataFieldNumber, [&](std::string_view data) {
      tensor.clear_raw_data();
      source.data_in_file[&tensor] = {data, file.storage};
      return true;
    });
    if (tensor.has_raw_data()) source.data_in_file.erase(&tensor);  // of a repeated field, the last one counts
    return parsed;
  };
  return merge_except(file.view, proto, onnx::ModelProto::kGraphFieldNumber, [&](std::string_view graph) {
    return merge_except(graph, *proto.mutable_graph(), onnx::GraphProto::kInitializerFieldNumber, take_initializer);
  });
}

}  // namespace pdiff
