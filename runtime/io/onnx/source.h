#pragma once

// The headers of this folder include protobuf. Nothing outside the folder includes them.

#include <onnx/onnx_pb.h>

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <variant>

#include "runtime/graph/graph.h"
#include "runtime/io/sidecar.h"

namespace pdiff {

struct ModelSource;

struct Origin {
  using Message = std::variant<const onnx::ModelProto*, const onnx::GraphProto*, const onnx::NodeProto*,
                               const onnx::ValueInfoProto*, const onnx::TensorProto*, const onnx::SparseTensorProto*>;

  const ModelSource* source;
  Message message;
  /// Tells the weight that was read from the message from others that were given its origin.
  std::weak_ptr<const TensorType*> owner;
};

/// Null where there is no origin, or one of another kind.
template <class Proto>
const Proto* proto_of(const std::shared_ptr<const Origin>& origin) {
  const Proto* const* message = origin ? std::get_if<const Proto*>(&origin->message) : nullptr;
  return message != nullptr ? *message : nullptr;
}

/// A parsed file. Each of its origins, and each tensor that lies inside it, keeps it alive.
struct ModelSource : Storage, std::enable_shared_from_this<ModelSource> {
  ModelSource(const std::string& path, const std::vector<std::string>& companions)
      : name(path.empty() ? "the model" : path), sidecars(path, companions) {}

  std::shared_ptr<const Origin> origin_of(Origin::Message message, std::weak_ptr<const TensorType*> owner = {}) {
    return {shared_from_this(), &origins.emplace_back(Origin{this, message, std::move(owner)})};
  }

  /// For messages that are not part of the file's own tree, but must live as long.
  template <class Proto>
  Proto& make() {
    return *static_cast<Proto*>(Proto::default_instance().New(&arena));
  }

  Bytes raw_data_of(const onnx::TensorProto& proto) const {
    const auto found = data_in_file.find(&proto);
    return found != data_in_file.end() ? found->second : Bytes{proto.raw_data(), shared_from_this()};
  }

  std::string name;
  Sidecars sidecars;
  google::protobuf::Arena arena;
  std::deque<Origin> origins;
  std::set<const onnx::ValueInfoProto*> initialized_inputs;
  std::set<std::string_view> external_names;
  std::map<const onnx::TensorProto*, Bytes> data_in_file;  // the raw data that these messages lack
};

/// "ai.onnx" is another name for the empty domain.
inline std::string canonical_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

}  // namespace pdiff
