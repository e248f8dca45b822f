#include "runtime/io/onnx/graph_writer.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "runtime/io/onnx/functions.h"
#include "runtime/io/onnx/graph_reader.h"
#include "runtime/io/onnx/weights.h"

namespace pdiff {
namespace {

using onnx::AttributeProto;

constexpr int64_t kIrWithoutInitializerInputs = 4;
constexpr int64_t kIrWithSparseTensors = 6;

/// From the table of ONNX's releases.
int64_t ir_version_for(int opset) {
  constexpr std::array kFirstOpsets{9, 10, 11, 12, 15, 19, 21, 23, 24, 25};  // of IR versions 4 to 13
  return 3 + (std::ranges::upper_bound(kFirstOpsets, opset) - kFirstOpsets.begin());
}

int64_t ir_version_for(DType dtype) {
  if (dtype >= DType::u2) return 13;
  if (dtype >= DType::f8e8m0) return 12;
  if (dtype >= DType::f4e2m1) return 11;
  if (dtype >= DType::u4) return 10;
  if (dtype >= DType::f8e4m3) return 9;
  return dtype == DType::bf16 ? 4 : 3;
}

/// Starts a message as a copy of its origin, so that it keeps the fields that we do not model.
template <class Proto>
void start_from(const std::shared_ptr<const Origin>& origin, Proto& proto) {
  if (const Proto* original = proto_of<Proto>(origin)) proto = *original;
}

/// Empties a field and returns what it held. `Clear` would keep the memory.
template <class Field>
Field take(Field* field) {
  Field taken;
  taken.Swap(field);
  return taken;
}

template <class Field, class Values>
void assign(Field* field, const Values& values) {
  field->Clear();
  for (const auto& value : values) *field->Add() = value;
}

/// Null unless the weight is an untouched sparse tensor that lies wholly in its file.
const onnx::SparseTensorProto* sparse_form(const Weight& weight) {
  const auto* sparse = is_untouched(weight) ? proto_of<onnx::SparseTensorProto>(weight.origin()) : nullptr;
  return sparse != nullptr && !is_external(sparse->values()) && !is_external(sparse->indices()) ? sparse : nullptr;
}

bool is_unmodelled(const AttributeProto& attribute) {
  const auto kind = kind_of(attribute);
  return attribute.ref_attr_name().empty() &&
         (kind == AttributeProto::UNDEFINED || kind == AttributeProto::TENSORS || kind == AttributeProto::GRAPHS ||
          kind == AttributeProto::SPARSE_TENSORS || kind == AttributeProto::TYPE_PROTO ||
          kind == AttributeProto::TYPE_PROTOS);
}

void clear_value(AttributeProto& proto) {
  proto.clear_ref_attr_name();
  proto.clear_i();
  proto.clear_f();
  proto.clear_s();
  proto.clear_ints();
  proto.clear_floats();
  proto.clear_strings();
  proto.set_allocated_t(nullptr);
  proto.set_allocated_sparse_tensor(nullptr);
  proto.set_allocated_g(nullptr);
}

class GraphWriter {
 public:
  explicit GraphWriter(Opsets declared) : opsets(std::move(declared)) {}

  void write_graph(const Graph& graph, onnx::GraphProto& proto) {
    start_from(graph.origin, proto);
    take(proto.mutable_node());
    take(proto.mutable_initializer());
    take(proto.mutable_sparse_initializer());
    proto.set_name(graph.name.empty() ? "graph" : graph.name);  // the checker wants one
    for (const Node& node : graph.nodes) write_node(node, *proto.add_node());
    for (const auto& [name, weight] : graph.initializers) {
      if (const onnx::SparseTensorProto* sparse = sparse_form(weight)) {
        write_sparse(*sparse, *proto.add_sparse_initializer()).mutable_values()->set_name(name);
      } else {
        write_weight(weight, *proto.add_initializer()).set_name(name);
      }
    }
    write_values(graph.inputs, *proto.mutable_input());
    write_initialized_inputs(graph, proto);
    write_values(graph.outputs, *proto.mutable_output());
    write_values(graph.value_info, *proto.mutable_value_info());
  }

  Opsets opsets;
  int64_t ir_version = 3;
  std::vector<WeightSlot> slots;

 private:
  void need(int64_t version) { ir_version = std::max(ir_version, version); }

  /// Initializers that the file also listed as inputs stay listed, with their present types.
  void write_initialized_inputs(const Graph& graph, onnx::GraphProto& proto) {
    size_t listed = 0;
    if (const auto* original = proto_of<onnx::GraphProto>(graph.origin)) {
      for (const onnx::ValueInfoProto& input : original->input()) {
        const auto found = graph.initializers.find(input.name());
        if (found == graph.initializers.end() || !graph.origin->source->initialized_inputs.contains(&input)) continue;
        ++listed;
        onnx::ValueInfoProto& copy = *proto.add_input() = input;
        const Weight& weight = found->second;
        if (is_untouched(weight) && proto_of<onnx::TensorProto>(weight.origin()) != nullptr &&
            proto_of<onnx::TensorProto>(weight.origin())->name() == input.name()) {
          continue;
        }
        ValueInfo value{input.name(), weight.type().dtype, std::vector<Dim>{}};
        for (const int64_t size : weight.type().shape) value.dims->push_back({size});
        update_value(value, copy);
      }
    }
    if (listed < graph.initializers.size()) need(kIrWithoutInitializerInputs);
  }

  void write_values(const std::vector<ValueInfo>& values,
                    google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& field) {
    field.Clear();
    for (const ValueInfo& value : values) {
      onnx::ValueInfoProto& proto = *field.Add();
      start_from(value.origin, proto);
      update_value(value, proto);
    }
  }

  /// Changes only what differs, so that denotations and types that we lack survive.
  void update_value(const ValueInfo& value, onnx::ValueInfoProto& proto) {
    need(ir_version_for(value.dtype));
    const ValueInfo before = read_value_info(proto);
    proto.set_name(value.name);
    if (before.dtype == value.dtype && before.dims == value.dims) return;
    onnx::TypeProto::Tensor& type = *proto.mutable_type()->mutable_tensor_type();
    if (before.dtype != value.dtype) type.set_elem_type(static_cast<int32_t>(value.dtype));
    const bool keeps_rank = before.dims && value.dims && before.dims->size() == value.dims->size();
    if (!keeps_rank) type.clear_shape();
    if (!value.dims) return;
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (int axis = 0; axis < std::ssize(*value.dims); ++axis) {
      const Dim& dim = (*value.dims)[axis];
      if (keeps_rank && dim == (*before.dims)[axis]) continue;
      auto& written = keeps_rank ? *shape.mutable_dim(axis) : *shape.add_dim();
      written.clear_value();
      if (dim.size) {
        written.set_dim_value(*dim.size);
      } else if (!dim.name.empty()) {
        written.set_dim_param(dim.name);
      }
    }
  }

  void write_node(const Node& node, onnx::NodeProto& proto) {
    start_from(node.origin, proto);
    const bool keeps_op = proto.op_type() == node.op;
    if (proto.name() != node.name) proto.set_name(node.name);
    proto.set_op_type(node.op);
    if (proto.domain() != node.domain) proto.set_domain(node.domain);
    opsets.try_emplace(node.domain, std::max(node.opset, 1));
    assign(proto.mutable_input(), node.inputs);
    assign(proto.mutable_output(), node.outputs);
    auto originals = take(proto.mutable_attribute());
    for (AttributeProto& original : originals) {
      if (keeps_op && is_unmodelled(original) && !node.has(original.name())) *proto.add_attribute() = original;
    }
    for (const Attribute& attribute : node.attributes) {
      AttributeProto& written = *proto.add_attribute();
      const auto original =
          std::ranges::find_if(originals, [&](const AttributeProto& a) { return a.name() == attribute.name; });
      if (original != originals.end() && !is_unmodelled(*original)) written.Swap(&*original);
      clear_value(written);
      written.set_name(attribute.name);
      std::visit([&](const auto& value) { written.set_type(write_value(value, written)); }, attribute.value);
    }
  }

  template <class T>
  AttributeProto::AttributeType write_value(const T& value, AttributeProto& proto) {
    if constexpr (std::is_same_v<T, int64_t>) {
      proto.set_i(value);
      return AttributeProto::INT;
    } else if constexpr (std::is_same_v<T, float>) {
      proto.set_f(value);
      return AttributeProto::FLOAT;
    } else if constexpr (std::is_same_v<T, std::string>) {
      proto.set_s(value);
      return AttributeProto::STRING;
    } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
      assign(proto.mutable_ints(), value);
      return AttributeProto::INTS;
    } else if constexpr (std::is_same_v<T, std::vector<float>>) {
      assign(proto.mutable_floats(), value);
      return AttributeProto::FLOATS;
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      assign(proto.mutable_strings(), value);
      return AttributeProto::STRINGS;
    } else if constexpr (std::is_same_v<T, Subgraph>) {
      write_graph(*value, *proto.mutable_g());
      return AttributeProto::GRAPH;
    } else {
      if (proto.name() == "sparse_value") {
        if (const onnx::SparseTensorProto* sparse = sparse_form(value)) {
          write_sparse(*sparse, *proto.mutable_sparse_tensor());
          return AttributeProto::SPARSE_TENSOR;
        }
        proto.set_name("value");
      }
      write_weight(value, *proto.mutable_t());
      return AttributeProto::TENSOR;
    }
  }

  onnx::SparseTensorProto& write_sparse(const onnx::SparseTensorProto& sparse, onnx::SparseTensorProto& proto) {
    need(kIrWithSparseTensors);
    return proto = sparse;
  }

  onnx::TensorProto& write_weight(const Weight& weight, onnx::TensorProto& proto) {
    need(ir_version_for(weight.type().dtype));
    start_from(weight.origin(), proto);
    const auto* original = proto_of<onnx::TensorProto>(weight.origin());
    const bool is_new = !is_untouched(weight) || original == nullptr;
    if (is_new) {
      clear_data(proto);
      proto.set_data_type(static_cast<int32_t>(weight.type().dtype));
      assign(proto.mutable_dims(), weight.type().shape);
    } else if (const Bytes raw = weight.origin()->source->raw_data_of(*original); !raw.view.empty()) {
      proto.mutable_raw_data()->assign(raw.view);
    }
    slots.push_back({weight, &proto, is_new});
    return proto;
  }
};

void write_opsets(Opsets opsets, onnx::ModelProto& proto) {
  auto originals = take(proto.mutable_opset_import());
  for (onnx::OperatorSetIdProto& original : originals) {
    const auto entry = opsets.extract(canonical_domain(original.domain()));
    if (entry.empty()) continue;
    if (original.domain() != entry.key()) original.set_domain(entry.key());
    original.set_version(entry.mapped());
    *proto.add_opset_import() = original;
  }
  for (const auto& [domain, version] : opsets) {
    onnx::OperatorSetIdProto& opset = *proto.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
}

}  // namespace

void clear_data(onnx::TensorProto& proto) {
  if (proto.has_raw_data()) std::string().swap(*proto.mutable_raw_data());
  proto.clear_raw_data();
  take(proto.mutable_float_data());
  take(proto.mutable_double_data());
  take(proto.mutable_int32_data());
  take(proto.mutable_int64_data());
  take(proto.mutable_uint64_data());
  proto.clear_string_data();
  proto.clear_external_data();
  proto.clear_data_location();
}

std::vector<WeightSlot> write_model(const Model& model, onnx::ModelProto& proto) {
  start_from(model.origin, proto);
  proto.clear_graph();
  GraphWriter writer(model.opsets);
  writer.write_graph(model.graph, *proto.mutable_graph());
  // Exporters declare less than their opset asks for, and a needless raise would shut out older runtimes.
  const int opset = writer.opsets.contains("") ? writer.opsets.at("") : 0;
  const bool is_raised = opset > read_opsets(proto.opset_import())[""];
  proto.set_ir_version(std::max({proto.ir_version(), writer.ir_version, is_raised ? ir_version_for(opset) : 0}));
  write_opsets(std::move(writer.opsets), proto);
  return std::move(writer.slots);
}

}  // namespace pdiff
