#include "runtime/io/onnx/graph_reader.h"

#include <unordered_map>
#include <unordered_set>

#include "runtime/graph/order.h"
#include "runtime/io/context.h"
#include "runtime/io/module_path.h"
#include "runtime/io/onnx/functions.h"
#include "runtime/io/onnx/later_fields.h"
#include "runtime/io/onnx/weights.h"

namespace pdiff {
namespace {

using onnx::AttributeProto;

constexpr int64_t kMaxInlinedBytes = 512 << 20;  // of names and attributes

struct Call;

/// An attribute, and the call in whose names a graph inside it is written.
struct BoundAttribute {
  const AttributeProto* proto = nullptr;
  Call* call = nullptr;
};

/// One call of a local function. Outside any, a `Call*` is null.
struct Call {
  const Function* function;
  std::string prefix;
  std::string scope;
  std::unordered_map<std::string, std::string> names;
  std::unordered_map<std::string, BoundAttribute> attributes;
};

/// Follows a reference. The result is empty where the caller gave no value and there is no default.
BoundAttribute resolve(const AttributeProto& attribute, Call* call) {
  if (attribute.ref_attr_name().empty()) return {&attribute, call};
  require(call != nullptr, "attribute '{}' is a reference outside a function", attribute.name());
  const auto found = call->attributes.find(attribute.ref_attr_name());
  return found != call->attributes.end() ? found->second : BoundAttribute{};
}

template <class T, class Field>
std::vector<T> to_vector(const Field& field) {
  return {field.begin(), field.end()};
}

class GraphReader {
 public:
  GraphReader(const onnx::ModelProto& model, ModelSource& source, Opsets& opsets)
      : source_(source), opsets_(opsets), functions_(model, source) {
    functions_.check_expansion(model.graph());
    if (!functions_.empty()) reserve_names(model.graph());
  }

  Graph read_graph(const onnx::GraphProto& proto, Call* call, int depth) {
    check_nesting(depth);
    Graph graph{.name = proto.name(), .origin = source_.origin_of(&proto)};
    const auto add_weight = [&](const std::string& name, const auto& tensor) {
      try {
        require(graph.initializers.emplace(name_in(call, name), read_weight(tensor, source_)).second,
                "it is defined twice");
      } catch (const Error& error) {
        fail("initializer '{}': {}", name, error.what());
      }
    };
    for (const auto& tensor : proto.initializer()) add_weight(tensor.name(), tensor);
    for (const auto& tensor : proto.sparse_initializer()) add_weight(tensor.values().name(), tensor);
    graph.inputs = read_values(proto.input(), call);
    std::erase_if(graph.inputs, [&](const ValueInfo& input) {
      const bool is_initialized = graph.initializers.contains(input.name);
      if (is_initialized) source_.initialized_inputs.insert(proto_of<onnx::ValueInfoProto>(input.origin));
      return is_initialized;
    });
    graph.outputs = read_values(proto.output(), call);
    graph.value_info = read_values(proto.value_info(), call);
    graph.nodes.reserve(proto.node_size());
    for (const onnx::NodeProto& node : proto.node()) read_node(node, call, depth, graph.nodes);
    sort_nodes(graph, depth > 0);
    return graph;
  }

 private:
  void reserve_names(const onnx::GraphProto& graph) {
    for (const auto& input : graph.input()) taken_.insert(input.name());
    for (const auto& tensor : graph.initializer()) taken_.insert(tensor.name());
    for (const auto& tensor : graph.sparse_initializer()) taken_.insert(tensor.values().name());
    for (const onnx::NodeProto& node : graph.node()) {
      taken_.insert(node.output().begin(), node.output().end());
      for (const AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) reserve_names(attribute.g());
      }
    }
  }

  void count_inlined_bytes(size_t bytes) {
    inlined_bytes_ += static_cast<int64_t>(bytes);
    require(inlined_bytes_ <= kMaxInlinedBytes, "local functions expand past the limit of {} MiB",
            kMaxInlinedBytes >> 20);
  }

  /// A function's own names get the call's prefix, and a number if that is not enough.
  std::string name_in(Call* call, const std::string& name) {
    if (call == nullptr || name.empty()) return name;
    const auto [entry, is_new] = call->names.try_emplace(name);
    std::string& unique = entry->second;
    if (is_new) {
      unique = call->prefix + name;
      while (!taken_.insert(unique).second) unique = fmt::format("{}{}_{}", call->prefix, name, ++clashes_);
    }
    count_inlined_bytes(sizeof(std::string) + unique.size());
    return unique;
  }

  std::vector<ValueInfo> read_values(const google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& protos,
                                     Call* call) {
    std::vector<ValueInfo> values;
    values.reserve(protos.size());
    for (const onnx::ValueInfoProto& proto : protos) {
      if (call != nullptr) count_inlined_bytes(sizeof(ValueInfo) + proto.ByteSizeLong());
      ValueInfo& value = values.emplace_back(read_value_info(proto));
      value.name = name_in(call, proto.name());
      value.origin = source_.origin_of(&proto);
    }
    return values;
  }

  int opset_of(const std::string& domain, const Call* call) {
    if (call != nullptr) {
      if (const auto own = call->function->opsets.find(domain); own != call->function->opsets.end()) {
        opsets_.insert(*own);
        return own->second;
      }
    }
    // onnxruntime's tools often leave out the import of their own domain, which has only version 1.
    require(!domain.empty() || opsets_.contains(domain), "the model declares no opset; the file may be truncated");
    return opsets_.try_emplace(domain, 1).first->second;
  }

  /// Appends the node, or the body of the function that it calls.
  void read_node(const onnx::NodeProto& proto, Call* call, int depth, std::vector<Node>& nodes) {
    Node node{.name = proto.name(), .op = proto.op_type(), .domain = canonical_domain(proto.domain())};
    node.inputs.reserve(proto.input_size());
    for (const std::string& input : proto.input()) node.inputs.push_back(name_in(call, input));
    for (const std::string& output : proto.output()) node.outputs.push_back(name_in(call, output));
    if (call != nullptr) {
      check_inlined_nodes(++inlined_nodes_);
      if (!node.name.empty()) node.name.insert(0, call->prefix);
    }
    node.scope = scope_from_name_scopes(metadata_value(proto, kNameScopesKey));
    if (node.scope.empty() && call != nullptr) node.scope = call->scope;
    if (node.scope.empty()) node.scope = scope_from_node_name(node.name);
    if (call != nullptr)
      count_inlined_bytes(node.name.size() + node.op.size() + node.domain.size() + node.scope.size());
    if (const Function* function = functions_.called_by(proto)) {
      Call inner = bind(*function, proto, node, call);
      return inline_call(inner, node, depth + 1, nodes);
    }
    try {
      require(!node.op.empty(), "it has no operator");
      node.opset = opset_of(node.domain, call);
      for (const AttributeProto& attribute : proto.attribute()) {
        const BoundAttribute bound = resolve(attribute, call);
        if (bound.proto == nullptr) continue;
        if (call != nullptr && !bound.proto->has_t()) count_inlined_bytes(bound.proto->ByteSizeLong());
        if (auto value = read_attribute(bound, depth)) node.attributes.push_back({attribute.name(), std::move(*value)});
      }
    } catch (const Error& error) {
      if (depth > 0 && std::string_view(error.what()).starts_with("node '")) throw;  // the outermost and innermost do
      fail("node '{}' ({}): {}", node.label(), node.op, error.what());
    }
    node.origin = source_.origin_of(&proto);
    nodes.push_back(std::move(node));
  }

  /// Nothing for kinds that only unsupported operators have. The writer takes those from the origin.
  std::optional<AttributeValue> read_attribute(BoundAttribute bound, int depth) {
    const AttributeProto& proto = *bound.proto;
    switch (kind_of(proto)) {
      case AttributeProto::INT: return int64_t{proto.i()};
      case AttributeProto::FLOAT: return proto.f();
      case AttributeProto::STRING: return proto.s();
      case AttributeProto::INTS: return to_vector<int64_t>(proto.ints());
      case AttributeProto::FLOATS: return to_vector<float>(proto.floats());
      case AttributeProto::STRINGS: return to_vector<std::string>(proto.strings());
      case AttributeProto::TENSOR: return read_weight(proto.t(), source_);
      case AttributeProto::SPARSE_TENSOR: return read_weight(proto.sparse_tensor(), source_);
      case AttributeProto::GRAPH: return std::make_shared<const Graph>(read_graph(proto.g(), bound.call, depth + 1));
      default: return std::nullopt;
    }
  }

  Call bind(const Function& function, const onnx::NodeProto& proto, const Node& node, Call* outer) {
    const onnx::FunctionProto& callee = *function.proto;
    require(proto.input_size() <= callee.input_size() && proto.output_size() <= callee.output_size(),
            "node '{}' ({}): it has more inputs or outputs than the function", node.label(), node.op);
    count_inlined_bytes(sizeof(Call) * (callee.input_size() + proto.attribute_size() + function.defaults.size()));
    Call call{&function, node.label() + "/", node.scope};
    for (int i = 0; i < callee.input_size(); ++i) {
      call.names[callee.input(i)] = i < proto.input_size() ? node.inputs[i] : "";
    }
    for (const AttributeProto& attribute : proto.attribute()) {
      if (const BoundAttribute bound = resolve(attribute, outer); bound.proto != nullptr) {
        call.attributes.emplace(attribute.name(), bound);
      }
    }
    return call;
  }

  void inline_call(Call& call, const Node& caller, int depth, std::vector<Node>& nodes) {
    check_nesting(depth);
    for (const AttributeProto* fallback : call.function->defaults) {
      call.attributes.emplace(fallback->name(), BoundAttribute{fallback, &call});
    }
    const onnx::FunctionProto& callee = *call.function->proto;
    std::vector<Node> copies;  // for outputs that are also inputs, or are returned twice
    for (int i = 0; i < std::ssize(caller.outputs); ++i) {
      if (caller.outputs[i].empty()) continue;
      const auto [entry, is_new] = call.names.emplace(callee.output(i), caller.outputs[i]);
      if (is_new) continue;
      copies.push_back({.op = "Identity",
                        .opset = opset_of("", &call),
                        .inputs = {entry->second},
                        .outputs = {caller.outputs[i]},
                        .scope = call.scope});
    }
    for (const onnx::NodeProto& node : callee.node()) read_node(node, &call, depth, nodes);
    for (Node& copy : copies) nodes.push_back(std::move(copy));
  }

  ModelSource& source_;
  Opsets& opsets_;
  Functions functions_;
  std::unordered_set<std::string> taken_;
  size_t clashes_ = 0;
  int64_t inlined_nodes_ = 0;
  int64_t inlined_bytes_ = 0;
};

}  // namespace

AttributeProto::AttributeType kind_of(const AttributeProto& attribute) {
  if (attribute.type() != AttributeProto::UNDEFINED) return attribute.type();
  if (attribute.has_i()) return AttributeProto::INT;
  if (attribute.has_f()) return AttributeProto::FLOAT;
  if (attribute.has_s()) return AttributeProto::STRING;
  if (attribute.has_t()) return AttributeProto::TENSOR;
  if (attribute.has_g()) return AttributeProto::GRAPH;
  if (attribute.ints_size() > 0) return AttributeProto::INTS;
  if (attribute.floats_size() > 0) return AttributeProto::FLOATS;
  return attribute.strings_size() > 0 ? AttributeProto::STRINGS : AttributeProto::UNDEFINED;
}

ValueInfo read_value_info(const onnx::ValueInfoProto& proto) {
  const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  ValueInfo value{proto.name(), dtype_or_undefined(type.elem_type())};
  if (!type.has_shape()) return value;
  std::vector<Dim>& dims = value.dims.emplace();
  for (const auto& dim : type.shape().dim()) {
    // Converters write -1 or "?" for a size that they do not know.
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      dims.push_back({dim.dim_value()});
    } else {
      dims.push_back({std::nullopt, dim.dim_param() == "?" ? "" : dim.dim_param()});
    }
  }
  return value;
}

Model read_model(const onnx::ModelProto& proto, ModelSource& source) {
  Model model{.path = source.name, .opsets = read_opsets(proto.opset_import()), .origin = source.origin_of(&proto)};
  model.graph = GraphReader(proto, source, model.opsets).read_graph(proto.graph(), nullptr, 0);
  require(!model.graph.outputs.empty(), "the graph has no outputs");
  return model;
}

}  // namespace pdiff
