#include "runtime/io/context.h"
#include "runtime/io/memory_files.h"
#include "runtime/io/model_file.h"
#include "runtime/io/onnx/functions.h"
#include "runtime/io/onnx/graph_reader.h"
#include "runtime/io/onnx/parsing.h"

namespace pdiff {
namespace {

/// Says what a file is that people mistake for a model.
std::string_view why_unreadable(std::string_view bytes) {
  if (bytes.empty()) return "the file is empty";
  if (bytes.starts_with("PK\3\4")) return "this is a zip archive or a PyTorch checkpoint, not an ONNX model";
  if (bytes.starts_with("\x1f\x8b")) return "this is a gzip file; unpack the model first";
  if (bytes.starts_with("<")) return "this is a web page, not an ONNX model; download the raw file";
  if (bytes.starts_with("\x08")) return "the model is truncated or damaged, or nests far past the limit";
  return "this is not an ONNX model";
}

onnx::ModelProto& parse(const Bytes& file, ModelSource& source) {
  require(file.view.size() <= INT32_MAX,
          "the file is above ONNX's limit of 2 GiB; larger models keep weights in a sidecar");
  auto& proto = source.make<onnx::ModelProto>();
  require(parse_leaving_weights(file, proto, source) && proto.has_graph(), "{}", why_unreadable(file.view));
  return proto;
}

/// The origins of the model and its graph keep only their light fields, so that the writer can copy them whole.
Model read_and_detach(onnx::ModelProto& proto, ModelSource& source) {
  Model model = read_model(proto, source);
  auto& heavy = source.make<onnx::ModelProto>();  // within one arena, a swap moves no element
  heavy.mutable_functions()->Swap(proto.mutable_functions());
  heavy.mutable_graph()->mutable_node()->Swap(proto.mutable_graph()->mutable_node());
  heavy.mutable_graph()->mutable_initializer()->Swap(proto.mutable_graph()->mutable_initializer());
  heavy.mutable_graph()->mutable_value_info()->Swap(proto.mutable_graph()->mutable_value_info());
  return model;
}

}  // namespace

Model load_model(const std::string& path, const std::vector<std::string>& companions) {
  require(!path.empty(), "the name of the model file is empty");
  protect_file(path);
  const auto source = std::make_shared<ModelSource>(MemoryFiles::file_named(path) != nullptr ? "" : path, companions);
  source->name = path;
  return within(path, [&] {
    onnx::ModelProto& proto = parse(map_file(path), *source);
    return read_and_detach(proto, *source);
  });
}

Model parse_model(std::string_view bytes) {
  const auto source = std::make_shared<ModelSource>("", std::vector<std::string>{});
  return within(source->name, [&] { return read_and_detach(parse(own_bytes(std::string(bytes)), *source), *source); });
}

void check_weights(const Model& model) {
  if (model.origin) within(model.path, [&] { model.origin->source->sidecars.map_all(); });
}

}  // namespace pdiff
