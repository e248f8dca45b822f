#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <exception>
#include <map>

#include "runtime/io/context.h"
#include "runtime/io/memory_files.h"
#include "runtime/io/model_file.h"
#include "runtime/io/onnx/graph_writer.h"
#include "runtime/io/onnx/weights.h"
#include "runtime/io/raw_tensor.h"
#include "runtime/io/sidecar_output.h"

namespace pdiff {
namespace {

constexpr int64_t kMaxInside = (int64_t{2} << 30) - (16 << 20);  // protobuf's limit, less room for field headers
constexpr int64_t kMaxAddedInside = 64 << 20;                    // to a model that keeps its other weights in a sidecar
constexpr int64_t kMinExternal = 1024;  // smaller tensors may be shapes, which ONNX's shape inference must read

int64_t bytes_of(const WeightSlot& slot) { return raw_size(slot.weight.type()); }

Bytes data_of(const WeightSlot& slot) {
  const Tensor tensor = slot.weight.read_once();
  require(tensor.type() == slot.weight.type(), "weight '{}' does not have its declared type", slot.proto->name());
  return to_raw(tensor);
}

void store_inside(const WeightSlot& slot) {
  const Bytes data = data_of(slot);
  clear_data(*slot.proto);
  slot.proto->mutable_raw_data()->assign(data.view);
}

void add_entry(onnx::TensorProto& proto, const std::string& key, const std::string& value) {
  onnx::StringStringEntryProto& entry = *proto.add_external_data();
  entry.set_key(key);
  entry.set_value(value);
}

void set_location(onnx::TensorProto& proto, const std::string& location) {
  for (auto& entry : *proto.mutable_external_data()) {
    if (entry.key() == "location") entry.set_value(location);
  }
}

void keep_external(const std::vector<WeightSlot>& slots, SidecarOutput& output) {
  std::map<std::pair<const ModelSource*, std::string>, std::string> locations;
  for (const WeightSlot& slot : slots) {
    if (!is_external(*slot.proto)) continue;
    const ModelSource& source = *slot.weight.origin()->source;
    const std::string old = extent_of(*slot.proto).location;
    std::string& location = locations[{&source, old}];
    if (location.empty()) {
      const std::string real_path = within(source.name, [&] {
        source.sidecars.map(old);  // which checks its length
        return source.sidecars.real_path(old);
      });
      location = output.bring(real_path, old);
    }
    set_location(*slot.proto, location);
  }
}

/// Stores each new weight, and moves old ones out too if the file would be too large.
void store_weights(const Model& model, const onnx::ModelProto& proto, const std::vector<WeightSlot>& slots,
                   SidecarOutput& output) {
  int64_t added = 0;
  for (const WeightSlot& slot : slots) added += slot.is_new ? bytes_of(slot) : 0;
  const std::set<std::string_view> none;
  const std::set<std::string_view>& were_external = model.origin ? model.origin->source->external_names : none;
  const bool is_too_large = static_cast<int64_t>(proto.ByteSizeLong()) + added > kMaxInside;
  const bool adds_much = !were_external.empty() && added > kMaxAddedInside;
  std::vector<onnx::TensorProto*> moved;
  for (const WeightSlot& slot : slots) {
    if (is_external(*slot.proto)) continue;
    const bool belongs_outside =
        is_too_large || (slot.is_new && (adds_much || were_external.contains(slot.proto->name())));
    if (belongs_outside && bytes_of(slot) >= kMinExternal) {
      const int64_t offset = output.append(data_of(slot).view);
      clear_data(*slot.proto);
      slot.proto->set_data_location(onnx::TensorProto::EXTERNAL);
      add_entry(*slot.proto, "location", "");
      add_entry(*slot.proto, "offset", std::to_string(offset));
      add_entry(*slot.proto, "length", std::to_string(bytes_of(slot)));
      moved.push_back(slot.proto);
    } else if (slot.is_new) {
      store_inside(slot);
    }
  }
  if (moved.empty()) return;
  const std::string location = output.finish();
  for (onnx::TensorProto* tensor : moved) set_location(*tensor, location);
}

class FileStream : public google::protobuf::io::CopyingOutputStream {
 public:
  explicit FileStream(AtomicFile& file) : file_(file) {}

  bool Write(const void* data, int size) override {
    try {  // protobuf writes from destructors
      file_.write({static_cast<const char*>(data), static_cast<size_t>(size)});
    } catch (const Error&) {
      error = std::current_exception();
    }
    return !error;
  }

  std::exception_ptr error;

 private:
  AtomicFile& file_;
};

}  // namespace

SavedModel save_model(const Model& model, const std::string& path, const SaveOptions& options) {
  if (Bytes* bytes = MemoryFiles::file_named(path)) {
    *bytes = own_bytes(serialize_model(model));
    return {};
  }
  AtomicFile file(path);
  SidecarOutput output(path, options);
  onnx::ModelProto proto;
  const std::vector<WeightSlot> slots = write_model(model, proto);
  keep_external(slots, output);
  store_weights(model, proto, slots, output);
  require(proto.ByteSizeLong() <= INT32_MAX, "cannot write {}: even without its weights it passes 2 GiB", path);
  FileStream stream(file);
  google::protobuf::io::CopyingOutputStreamAdaptor buffer(&stream, 1 << 20);
  const bool is_written = proto.SerializeToZeroCopyStream(&buffer) && buffer.Flush();
  if (stream.error) std::rethrow_exception(stream.error);
  require(is_written, "cannot write {}", path);
  file.commit();
  return output.keep();
}

std::string serialize_model(const Model& model) {
  onnx::ModelProto proto;
  std::vector<WeightSlot> slots = write_model(model, proto);
  std::erase_if(slots, [](const WeightSlot& slot) { return !slot.is_new && !is_external(*slot.proto); });
  auto size = static_cast<int64_t>(proto.ByteSizeLong());
  for (const WeightSlot& slot : slots) size += bytes_of(slot);
  require(size <= kMaxInside, "{}: with its weights it passes ONNX's limit of 2 GiB; save it to a file", model.path);
  for (const WeightSlot& slot : slots) store_inside(slot);
  return proto.SerializeAsString();
}

}  // namespace pdiff
