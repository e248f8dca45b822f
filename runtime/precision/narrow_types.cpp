#include "runtime/precision/narrow_types.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "runtime/graph/convert.h"
#include "runtime/ops/core/registry.h"
#include "runtime/ops/core/types.h"
#include "runtime/precision/graph_builder.h"
#include "runtime/precision/stored_tensors.h"

namespace pdiff {
namespace {

constexpr int kNever = INT_MAX;
constexpr int kFirstBf16Opset = 13;

/// Operators, between spaces, and the opsets from which all their float inputs and outputs may have each type.
struct TypeSupport {
  int fp16;
  int bf16;
  std::string_view ops;
};

constexpr TypeSupport kSupport[] = {
    {1, 13,
     " Abs Add ArgMax ArgMin Attention Cast Ceil CenterCropPad Clip Col2Im Concat DepthToSpace Div Erf Exp Expand "
     "Flatten Floor Gather GatherElements GatherND Gelu Gemm Greater GroupNormalization Hardmax Identity IsNaN LRN "
     "LayerNormalization Less Log LogSoftmax MatMul Max Mean Min Mod Mul Neg NonZero Pad "
     "RMSNormalization Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
     "ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize RotaryEmbedding ScatterElements ScatterND Sigmoid Sign "
     "Slice Softmax SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tanh TensorScatter Tile Transpose Trilu Unsqueeze "
     "Equal "},
    {1, 15, " BatchNormalization Pow "},
    {14, 14, " CumSum "},
    {1, 16, " GreaterOrEqual LeakyRelu LessOrEqual PRelu Where "},
    {20, 20, " IsInf "},
    {1, 22,
     " Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cos Cosh DeformConv Det Elu GRU "
     "GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish InstanceNormalization LSTM "
     "LpNormalization LpPool MaxPool MaxUnpool Mish RNN RoiAlign Round Selu Sin Sinh Softplus Softsign Tan "
     "ThresholdedRelu "},
    {1, 24, " TopK "},
    {1, kNever, " Compress Einsum ReverseSequence Shrink Unique "},
};

int opset_with_type(const Node& node, DType type) {
  for (const TypeSupport& support : kSupport) {
    if (node.domain.empty() && support.ops.contains(" " + node.op + " ")) {
      return type == DType::bf16 ? support.bf16 : support.fp16;
    }
  }
  return kNever;
}

bool is_rounding(const Node& node) { return node.domain == "pdiff" && node.op == "Round"; }
bool reads_only_shape(const Node& node) { return is_any(node, {"Shape", "Size"}); }

Weight converted(const Weight& weight, DType type) {
  if (weight.type().dtype == type) return weight;
  return {{type, weight.type().shape}, [=] { return convert(weight.read_once(), type); }, weight.origin()};
}

class Typer {
 public:
  Typer(const Graph& graph, ElementTypes types, const NarrowTypeOptions& options)
      : source_(graph), types_(std::move(types)), options_(options), builder_(graph), nodes_(graph.nodes) {
    for (Node& node : nodes_) {
      if (!node.is("CastLike") || node.inputs.size() != 2) continue;
      node.set("to", static_cast<int64_t>(type_of(node.inputs[1])));
      node.op = "Cast";
      node.inputs.pop_back();
    }
    find_roundings();
  }

  Graph rewrite() {
    for (ValueInfo& input : builder_.graph.inputs) {
      if (const Rounded* rounded = sole_rounding(input.name); rounded != nullptr && !options_.keep_io_types) {
        input.dtype = rounded->type;
        input.name = absorb(input.name);
      }
    }
    for (const auto& [name, weight] : source_.initializers) {
      const Rounded* rounded = sole_rounding(name);
      builder_.graph.initializers.emplace(absorb(name), rounded != nullptr ? converted(weight, rounded->type) : weight);
    }
    for (const Node& node : nodes_) rewrite_node(node);
    for (ValueInfo& output : builder_.graph.outputs) {
      const auto rounded = rounded_.find(output.name);
      if (rounded == rounded_.end()) continue;
      if (rounded->second.narrow == output.name) {
        output.dtype = rounded->second.type;
      } else {
        as_declared(output.name);
      }
    }
    return std::move(builder_.graph);
  }

  int needed_opset = 0;

 private:
  /// The result of a rounding, in its narrow type and in the type that the graph declares for it.
  struct Rounded {
    DType type = DType::undefined;
    bool stands_in = false;  // the narrow type holds its values, so operators may read it as that
    std::string narrow;
    std::string declared;
    bool has_declared = false;
  };

  DType type_of(const std::string& name) const {
    const auto found = types_.find(name);
    return found == types_.end() ? DType::undefined : found->second;
  }

  void find_roundings() {
    std::unordered_set<std::string> outputs;
    for (const ValueInfo& output : source_.outputs) outputs.insert(output.name);
    read_exact_ = outputs;
    for (const Node& node : nodes_) {
      if (reads_only_shape(node)) continue;
      if (!is_rounding(node)) {
        for (std::string& name : names_read_by(node)) read_exact_.insert(std::move(name));
        continue;
      }
      const std::string& name = node.outputs[0];
      const DType type = dtype_from_onnx(node.get<int64_t>("to"));
      const DType declared = type_of(name);
      Rounded& rounded =
          rounded_[name] = {type, declared == DType::f32 || declared == type, name, name, declared == type};
      if (!rounded.has_declared) {
        const bool keeps_type = outputs.contains(name) && (options_.keep_io_types || !rounded.stands_in);
        (keeps_type ? rounded.narrow : rounded.declared) =
            builder_.new_name(name + "~" + std::string(name_of(keeps_type ? type : declared)));
      }
      if (type == DType::bf16) needed_opset = std::max(needed_opset, kFirstBf16Opset);
      if (!rounding_of_.emplace(node.inputs[0], &rounded).second) read_exact_.insert(node.inputs[0]);
    }
  }

  /// The rounding that alone reads the tensor's values, if the tensor can be made in its type right away.
  const Rounded* sole_rounding(const std::string& name) const {
    const auto found = rounding_of_.find(name);
    return found != rounding_of_.end() && found->second->stands_in && !read_exact_.contains(name) ? found->second
                                                                                                  : nullptr;
  }

  /// The name under which to make a tensor that is made in the type of its sole rounding, if it has one.
  std::string absorb(const std::string& name) {
    const Rounded* rounded = sole_rounding(name);
    return rounded != nullptr ? absorbed_[name] = rounded->narrow : name;
  }

  std::string as_declared(const std::string& name) {
    const auto found = rounded_.find(name);
    if (found == rounded_.end()) return name;
    Rounded& rounded = found->second;
    if (!std::exchange(rounded.has_declared, true)) builder_.cast(rounded.narrow, type_of(name), rounded.declared);
    return rounded.declared;
  }

  std::string as_narrow(const std::string& name) {
    const auto found = rounded_.find(name);
    return found != rounded_.end() && found->second.stands_in ? found->second.narrow : as_declared(name);
  }

  /// The one narrow type of all the node's float data, if the operator takes it.
  std::optional<DType> narrow_type_of(const Node& node) const {
    std::optional<DType> type;
    std::vector<DType> inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      inputs.push_back(type_of(node.inputs[i]));
      if (!is_float(inputs[i]) || is_index_input(node, i)) continue;
      const auto rounded = rounded_.find(node.inputs[i]);
      if (rounded == rounded_.end() || !rounded->second.stands_in ||
          type.value_or(rounded->second.type) != rounded->second.type) {
        return std::nullopt;
      }
      type = inputs[i] = rounded->second.type;
    }
    if (!type || opset_with_type(node, *type) > options_.newest_opset) return std::nullopt;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (!is_float(type_of(name)) || (!read_exact_.contains(name) && !rounding_of_.contains(name))) continue;
      const Rounded* rounded = sole_rounding(name);
      if (rounded == nullptr || rounded->type != type || find_op(node)->type(node, inputs, i) != type)
        return std::nullopt;
    }
    return type;
  }

  /// Makes a Cast or a Constant give its rounding's type.
  bool retype_result(Node& node) const {
    const Rounded* rounded = node.outputs.size() == 1 ? sole_rounding(node.outputs[0]) : nullptr;
    if (rounded == nullptr) return false;
    if (node.is("Constant") && node.has("value")) {
      node.set("value", converted(node.get<Weight>("value"), rounded->type));
      return true;
    }
    // From float64 it would round once instead of twice.
    if (!node.is("Cast") || type_of(node.inputs.at(0)) == DType::f64) return false;
    node.set("to", static_cast<int64_t>(rounded->type));
    return true;
  }

  void rewrite_subgraphs(Node& node) {
    const Node original = node;
    for (Attribute& attribute : node.attributes) {
      auto* subgraph = std::get_if<Subgraph>(&attribute.value);
      if (subgraph == nullptr) continue;
      Typer inner(**subgraph, infer_element_types(**subgraph, original, types_), {options_.newest_opset, true});
      *subgraph = std::make_shared<const Graph>(inner.rewrite());
      needed_opset = std::max(needed_opset, inner.needed_opset);
    }
    Renames captured;
    for (const std::string& name : captured_names(original)) captured[name] = as_declared(name);
    rename_tensors(node, captured);
  }

  void rewrite_node(const Node& original) {
    if (is_rounding(original)) {
      const Rounded& rounded = rounded_.at(original.outputs[0]);
      if (!absorbed_.contains(original.inputs[0]))
        builder_.cast(as_narrow(original.inputs[0]), rounded.type, rounded.narrow);
      return;
    }
    Node node = original;
    const std::optional<DType> type = narrow_type_of(node);
    const bool retyped = retype_result(node);
    if (type) needed_opset = std::max(needed_opset, opset_with_type(node, *type));
    rewrite_subgraphs(node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string& name = original.inputs[i];
      const bool narrow = (type && !is_index_input(node, i)) || node.is("Cast") || reads_only_shape(node);
      node.inputs[i] = absorbed_.contains(name) ? absorbed_.at(name) : narrow ? as_narrow(name) : as_declared(name);
    }
    for (std::string& name : node.outputs) {
      const Rounded* rounded = sole_rounding(name);
      if (rounded != nullptr && (type || retyped || type_of(name) == rounded->type)) name = absorb(name);
    }
    builder_.graph.nodes.push_back(std::move(node));
  }

  const Graph& source_;
  ElementTypes types_;
  NarrowTypeOptions options_;
  GraphBuilder builder_;
  std::vector<Node> nodes_;
  std::unordered_map<std::string, Rounded> rounded_;             // by the rounding's output
  std::unordered_map<std::string, const Rounded*> rounding_of_;  // by its input
  std::unordered_set<std::string> read_exact_;                   // by more than one rounding
  Renames absorbed_;
};

}  // namespace

int declare_narrow_types(Graph& graph, const NarrowTypeOptions& options) {
  Typer typer(graph, infer_element_types(graph), options);
  graph = typer.rewrite();
  return typer.needed_opset;
}

}  // namespace pdiff
