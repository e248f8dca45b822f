#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "runtime/ops/core/builder.h"
#include "runtime/passes/core/inference.h"
#include "runtime/passes/core/operators.h"

namespace pdiff::passes {
namespace {

using Result = std::optional<Sizes>;

/// One node, all of whose inputs have a known rank.
struct Site {
  Vertex& vertex;
  const Node& node;
  Symbols& symbols;

  const Wire& in(size_t position) const {
    require(vertex.in(position) != nullptr, "input {} is missing", position);
    return *vertex.in(position);
  }
  const Sizes& shape(size_t position = 0) const { return *in(position).shape; }
  int64_t axis(int64_t fallback) const { return resolve_axis(node.get_int("axis", fallback), in(0).rank()); }

  Sizes unknown(int64_t rank) const {
    require(rank <= kMaxRank, "the rank is too high");
    Sizes sizes;
    while (std::ssize(sizes) < rank) sizes.push_back(symbols.unknown());
    return sizes;
  }
  /// An input's elements, or as many unknown sizes.
  Result sizes_in(size_t position) const {
    const Wire& wire = in(position);
    if (wire.elements) return wire.elements;
    return wire.rank() == 1 && wire.dim(0).is_fixed() ? Result(unknown(wire.dim(0).value())) : std::nullopt;
  }
};

void expect_equal(const Size& a, const Size& b, std::string_view what) {
  if (a.is_fixed() && b.is_fixed() && a != b) {
    throw Contradiction(fmt::format("{} differ: {} and {}", what, a.value(), b.value()));
  }
}

Sizes broadcast(const Site& site, Sizes a, const Sizes& b) {
  if (a.size() < b.size()) a.insert(a.begin(), b.size() - a.size(), 1);
  for (size_t i = 0; i < b.size(); ++i) {
    Size& size = a[a.size() - b.size() + i];
    if (size != 1 && b[i] != 1) expect_equal(size, b[i], "the sizes of a broadcast axis");
    size = site.symbols.broadcast(size, b[i]);
  }
  return a;
}

Sizes joined(Sizes a, const Sizes& b, int64_t from = 0) {
  a.insert(a.end(), b.begin() + from, b.end());
  return a;
}

Sizes first(const Sizes& sizes, int64_t count) {
  require(count >= 0 && count <= std::ssize(sizes), "the rank does not fit");
  return {sizes.begin(), sizes.begin() + count};
}

Result same(const Site& site) { return site.shape(); }

Result elementwise(const Site& site) {
  Sizes shape = site.shape();
  for (size_t i = 1; i < site.vertex.inputs.size(); ++i) {
    if (site.vertex.in(i) != nullptr) shape = broadcast(site, std::move(shape), site.shape(i));
  }
  return shape;
}

Result matmul_of(const Site& site, const Wire& a, const Wire& b) {
  expect_equal(a.dim(-1), b.dim(b.rank() == 1 ? 0 : -2), "the inner sizes");
  const auto batch = [](const Wire& wire) { return first(*wire.shape, std::max<int64_t>(wire.rank() - 2, 0)); };
  Sizes shape = broadcast(site, batch(a), batch(b));
  if (a.rank() > 1) shape.push_back(a.dim(-2));
  if (b.rank() > 1) shape.push_back(b.dim(-1));
  return shape;
}

Result matmul(const Site& site) { return matmul_of(site, site.in(0), site.in(1)); }

Result matmul_bits(const Site& site) {
  return joined(first(site.shape(), site.in(0).rank() - 1), {site.node.get<int64_t>("N")});
}

Result gemm(const Site& site) {
  return Sizes{site.in(0).dim(site.node.get_int("transA", 0) != 0),
               site.in(1).dim(site.node.get_int("transB", 0) == 0)};
}

Result einsum(const Site& site) {
  const std::vector<std::string> labels = einsum_labels(site.vertex);
  if (labels.empty()) return std::nullopt;
  std::map<char, Size> sizes;
  for (size_t i = 0; i + 1 < labels.size(); ++i) {
    for (int64_t axis = 0; axis < std::ssize(labels[i]); ++axis) {
      Size& size = sizes.try_emplace(labels[i][axis], 1).first->second;
      size = site.symbols.broadcast(size, site.in(i).dim(axis));
    }
  }
  Sizes shape;
  for (const char label : labels.back()) shape.push_back(sizes[label]);
  return shape;
}

/// Of a convolution or a pool.
Result windowed(const Site& site) {
  const Node& node = site.node;
  const bool pools = node.op.ends_with("Pool");
  const bool transposed = node.is("ConvTranspose");
  const int64_t axes = site.in(0).rank() - 2;
  Sizes shape = first(site.shape(), 2);
  if (!pools) shape[1] = transposed ? site.in(1).dim(1) * node.get_int("group", 1) : site.in(1).dim(0);
  if (node.op.starts_with("Conv") && !node.is("ConvInteger") && site.vertex.in(2) != nullptr) {
    expect_equal(shape[1], site.in(2).dim(0), "the counts of channels and biases");
  }
  if (node.get_string("auto_pad", "NOTSET") != "NOTSET" || node.get_int("ceil_mode", 0) != 0 ||
      node.has("output_shape")) {
    return joined(shape, site.unknown(axes));
  }
  const auto entry = [&](std::string_view attribute, int64_t index, int64_t fallback) {
    const std::vector<int64_t> values = node.get_ints(attribute);
    return Size(index < std::ssize(values) ? values[index] : fallback);
  };
  for (int64_t i = 0; i < axes; ++i) {
    const Size kernel = pools ? entry("kernel_shape", i, 1) : site.in(1).dim(i + 2);
    const Size reach = (kernel - 1) * entry("dilations", i, 1) + 1 - entry("pads", i, 0) - entry("pads", i + axes, 0);
    const Size stride = entry("strides", i, 1);
    const Size& size = site.in(0).dim(i + 2);
    shape.push_back(transposed ? (size - 1) * stride + reach + entry("output_padding", i, 0)
                               : site.symbols.quotient(size - reach + stride, stride));
  }
  return shape;
}

Result global_pool(const Site& site) {
  Sizes shape = first(site.shape(), 2);
  shape.resize(site.shape().size(), 1);
  return shape;
}

Sizes reduced(const Site& site, const std::vector<int64_t>& axes) {
  Sizes shape;
  for (int64_t axis = 0; axis < site.in(0).rank(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) {
      shape.push_back(site.shape()[axis]);
    } else if (site.node.get_int("keepdims", 1) != 0) {
      shape.emplace_back(1);
    }
  }
  return shape;
}

Result reduce(const Site& site) {
  const auto axes = reduced_axes(site.vertex);
  return axes ? Result(reduced(site, *axes)) : std::nullopt;
}

Result arg_extreme(const Site& site) { return reduced(site, {site.axis(0)}); }

Result reshape(const Site& site) {
  Result shape = site.sizes_in(1);
  if (!shape) return shape;
  Size* inferred = nullptr;
  for (int64_t axis = 0; axis < std::ssize(*shape); ++axis) {
    Size& size = (*shape)[axis];
    if (size == 0 && site.node.get_int("allowzero", 0) == 0) {
      size = site.in(0).dim(axis);
    } else if (size == -1) {
      size = 1;
      inferred = &size;
    } else if (!size.never_negative() && !std::ranges::contains(site.shape(), size)) {
      size = site.symbols.unknown();
    }
  }
  if (inferred != nullptr) *inferred = site.symbols.quotient(product_of(site.shape()), product_of(*shape));
  expect_equal(product_of(site.shape()), product_of(*shape), "the counts of elements");
  return shape;
}

Result flatten(const Site& site) {
  const int64_t axis = site.node.get_int("axis", 1);
  const Sizes outer = first(site.shape(), axis < 0 ? axis + site.in(0).rank() : axis);
  return Sizes{product_of(outer), product_of(joined({}, site.shape(), std::ssize(outer)))};
}

Result squeeze(const Site& site) {
  auto axes = ints_argument(site.vertex, "axes", 1);
  if (!axes || (axes->empty() && (site.vertex.in(1) != nullptr || !site.in(0).fixed_shape()))) return std::nullopt;
  for (int64_t& axis : *axes) axis = resolve_axis(axis, site.in(0).rank());
  Sizes shape;
  for (int64_t axis = 0; axis < site.in(0).rank(); ++axis) {
    if (axes->empty() ? site.shape()[axis] != 1 : !std::ranges::contains(*axes, axis))
      shape.push_back(site.shape()[axis]);
  }
  return shape;
}

Result unsqueeze(const Site& site) {
  auto axes = ints_argument(site.vertex, "axes", 1);
  if (!axes) return std::nullopt;
  Sizes shape = site.shape();
  for (int64_t& axis : *axes) axis = resolve_axis(axis, std::ssize(shape) + std::ssize(*axes));
  std::ranges::sort(*axes);
  for (const int64_t axis : *axes) shape = joined(joined(first(shape, axis), {1}), shape, axis);
  return shape;
}

Result transpose(const Site& site) {
  Sizes shape;
  for (const int64_t axis : permutation_of(site.vertex)) shape.push_back(site.shape()[axis]);
  return shape;
}

Result concat(const Site& site) {
  Sizes shape = site.shape();
  const int64_t along = site.axis(0);
  for (size_t i = 1; i < site.vertex.inputs.size(); ++i) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const Size& size = site.in(i).dim(axis);
      if (axis == along) {
        shape[axis] = shape[axis] + size;
      } else if (size.is_fixed() && size != 0) {
        shape[axis] = size;
      }
    }
  }
  return shape;
}

Result split(const Site& site) {
  const int64_t axis = site.axis(0);
  const int64_t count = std::ssize(site.vertex.outputs);
  const std::vector<int64_t> listed = site.node.get_ints("split");
  Sizes parts = site.vertex.in(1) != nullptr ? site.sizes_in(1).value_or(Sizes{}) : Sizes(listed.begin(), listed.end());
  if (parts.empty() && site.vertex.in(1) == nullptr) {
    const Size& whole = site.shape()[axis];
    parts.assign(count - 1, site.symbols.quotient(whole + (count - 1), count));
    parts.push_back(parts.empty() ? whole : whole - parts[0] * (count - 1));
  }
  if (std::ssize(parts) != count) return std::nullopt;
  for (int64_t i = 0; i < count; ++i) site.vertex.outputs[i]->shape.emplace(site.shape())[axis] = parts[i];
  return site.vertex.out()->shape;
}

/// A bound of a forward cut as an index from 0 to `size`.
std::optional<Size> clamped(Symbols& symbols, const Size& bound, const Size& size) {
  if (bound.never_negative()) return symbols.smaller(bound, size);
  if (bound.is_fixed() && bound.value() <= -(int64_t{1} << 48)) return 0;
  if (bound + size == 0) return 0;
  if ((bound * -1).always_positive()) return size - symbols.smaller(bound * -1, size);
  return std::nullopt;
}

Size length_of(Symbols& symbols, const Cut& cut, const Size& size) {
  if (cut.step < 0) {
    const auto indices = indices_of(cut, size);
    return indices ? Size(std::ssize(*indices)) : symbols.unknown();
  }
  const auto start = clamped(symbols, cut.start, size);
  const auto end = clamped(symbols, cut.end, size);
  if (!start || !end) return symbols.unknown();
  const Size span = *end - *start;
  if (span.is_fixed() && span.value() < 0) return 0;
  if (!span.never_negative() && *end != size && *start != 0) return symbols.unknown();
  return symbols.quotient(span + (cut.step - 1), cut.step);
}

Result slice(const Site& site) {
  Sizes shape = site.shape();
  if (const auto cuts = cuts_of(site.vertex)) {
    for (const Cut& cut : *cuts) shape[cut.axis] = length_of(site.symbols, cut, shape[cut.axis]);
    return shape;
  }
  const auto axes = ints_argument(site.vertex, "axes", 3);
  if (!axes || axes->empty()) return site.unknown(site.in(0).rank());
  for (const int64_t axis : *axes) shape[resolve_axis(axis, std::ssize(shape))] = site.symbols.unknown();
  return shape;
}

Result gather(const Site& site) {
  return joined(joined(first(site.shape(), site.axis(0)), site.shape(1)), site.shape(), site.axis(0) + 1);
}

Result gather_nd(const Site& site) {
  const Size depth = site.in(1).dim(-1) + site.node.get_int("batch_dims", 0);
  if (!depth.is_fixed()) return std::nullopt;
  return joined(first(site.shape(1), site.in(1).rank() - 1), site.shape(),
                std::ssize(first(site.shape(), depth.value())));
}

Result like_second(const Site& site) { return site.shape(1); }
Result given(const Site& site) { return site.sizes_in(0); }
Result scalar(const Site& /*site*/) { return Sizes{}; }

Result non_zero(const Site& site) {
  return site.in(0).rank() > 0 ? Result(Sizes{site.in(0).rank(), site.symbols.unknown()}) : std::nullopt;
}

/// Operators of which only the rank is worth knowing, unless their input is fixed and they can tell its size.
Result same_rank(const Site& site) {
  if (site.in(0).fixed_shape()) return std::nullopt;
  for (Wire* output : site.vertex.outputs) output->shape = site.unknown(site.in(0).rank());
  return site.vertex.out()->shape;
}

Result spectrogram(const Site& site) {
  return site.in(0).fixed_shape() ? std::nullopt : Result(joined(joined({site.in(0).dim(0)}, site.unknown(2)), {2}));
}

Result expand(const Site& site) {
  const Result sizes = site.sizes_in(1);
  return sizes ? Result(broadcast(site, site.shape(), *sizes)) : std::nullopt;
}

Result tile(const Site& site) {
  Result shape = site.sizes_in(1);
  if (!shape || shape->size() != site.shape().size()) return std::nullopt;
  for (size_t axis = 0; axis < shape->size(); ++axis) (*shape)[axis] = (*shape)[axis] * site.shape()[axis];
  return shape;
}

Result range(const Site& site) {
  if (site.in(0).constant && site.in(1).constant && site.in(2).constant) return std::nullopt;  // the operator knows
  const auto bound = [&](size_t position) -> std::optional<Size> {
    if (const auto& elements = site.in(position).elements; elements && elements->size() == 1) return elements->front();
    if (site.in(position).scalar() == 0) return 0;
    return std::nullopt;
  };
  const auto start = bound(0);
  const auto limit = bound(1);
  if (start && limit && site.in(2).scalar() == 1 && (*limit - *start).never_negative()) return Sizes{*limit - *start};
  return site.unknown(1);
}

Result shape_of(const Site& site) {
  const int64_t rank = site.in(0).rank();
  const Cut cut{.start = site.node.get_int("start", 0), .end = site.node.get_int("end", rank)};
  return Sizes{std::ssize(*indices_of(cut, rank))};
}

Result pad(const Site& site) {
  const auto pads = ints_argument(site.vertex, "pads", 1);
  Sizes shape = site.shape();
  if (!pads || pads->size() != 2 * shape.size() || site.vertex.in(3) != nullptr) return site.unknown(std::ssize(shape));
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = shape[axis] + (*pads)[axis] + (*pads)[axis + shape.size()];
  return shape;
}

Result resize(const Site& site) {
  if (site.in(0).fixed_shape()) return std::nullopt;  // the operator knows
  Sizes shape = site.unknown(site.in(0).rank());
  const Wire* scales = site.vertex.in(2);
  if (scales == nullptr || !scales->constant || scales->dtype != DType::f32 || site.node.has("axes") ||
      site.node.get_string("coordinate_transformation_mode", "") == "tf_crop_and_resize") {
    return shape;
  }
  const auto factors = scales->constant->tensor().values<float>();
  for (size_t axis = 0; axis < shape.size() && factors.size() == shape.size(); ++axis) {
    const float factor = factors[axis];
    if (factor == 1 || factor == 2 || factor == 4) shape[axis] = site.shape()[axis] * static_cast<int64_t>(factor);
  }
  return shape;
}

Result attention(const Site& site) {
  Sizes shape = first(site.shape(), site.in(0).rank() - 1);
  if (shape.size() == 3) return joined(shape, {site.in(2).dim(-1)});
  const Size head = site.symbols.quotient(site.in(2).dim(-1), site.node.get<int64_t>("kv_num_heads"));
  return joined(shape, {head * site.node.get<int64_t>("q_num_heads")});
}

Result multi_head_attention(const Site& site) {
  const Wire& value = site.in(2);
  return joined(first(site.shape(), 2), {value.rank() == 4 ? value.dim(1) * value.dim(3) : value.dim(2)});
}

Result skip_norm(const Site& site) {
  if (site.vertex.outputs.size() > 3) site.vertex.outputs[3]->shape = site.shape();
  return site.shape();
}

Result dynamic_quantize(const Site& site) {
  for (Wire* output : site.vertex.outputs) output->shape.emplace();
  return site.shape();
}

Result recurrent(const Site& site) {
  if (site.node.get_int("layout", 0) != 0) return std::nullopt;
  const Sizes state{site.in(1).dim(0), site.in(0).dim(1), site.node.get<int64_t>("hidden_size")};
  for (Wire* output : site.vertex.outputs) output->shape = state;
  return joined({site.in(0).dim(0)}, state);
}

using ShapeRule = Result (*)(const Site&);

ShapeRule rule_for(const Vertex& vertex) {
  static const auto rules = [] {
    std::unordered_map<std::string_view, ShapeRule> table;
    const auto add = [&](ShapeRule rule, std::initializer_list<std::string_view> ops) {
      for (const std::string_view op : ops) table.emplace(op, rule);
    };
    add(same, {"Softmax",
               "LogSoftmax",
               "Hardmax",
               "LayerNormalization",
               "RMSNormalization",
               "BatchNormalization",
               "InstanceNormalization",
               "GroupNormalization",
               "LpNormalization",
               "LRN",
               "SimplifiedLayerNormalization",
               "QuantizeLinear",
               "DequantizeLinear",
               "CastLike",
               "Dropout",
               "CumSum",
               "Trilu",
               "ScatterND",
               "ScatterElements",
               "RotaryEmbedding",
               "Gelu",
               "FastGelu",
               "BiasGelu",
               "RandomNormalLike",
               "RandomUniformLike",
               "Bernoulli",
               "QuickGelu"});
    add(reduce, {"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2",
                 "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"});
    add(windowed, {"Conv", "ConvInteger", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"});
    add(global_pool, {"GlobalAveragePool", "GlobalMaxPool"});
    add(matmul, {"MatMul", "MatMulInteger"});
    add(same_rank, {"TopK", "DepthToSpace", "SpaceToDepth", "GridSample", "DFT"});
    add(non_zero, {"NonZero"});
    add(spectrogram, {"STFT"});
    add(arg_extreme, {"ArgMax", "ArgMin"});
    add(skip_norm, {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"});
    add(recurrent, {"LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"});
    table.insert({{"MatMulNBits", matmul_bits},
                  {"Gemm", gemm},
                  {"Einsum", einsum},
                  {"Reshape", reshape},
                  {"Flatten", flatten},
                  {"Squeeze", squeeze},
                  {"Unsqueeze", unsqueeze},
                  {"Transpose", transpose},
                  {"Concat", concat},
                  {"Split", split},
                  {"Slice", slice},
                  {"Gather", gather},
                  {"GatherND", gather_nd},
                  {"GatherElements", like_second},
                  {"ConstantOfShape", given},
                  {"Size", scalar},
                  {"Expand", expand},
                  {"Tile", tile},
                  {"Range", range},
                  {"Shape", shape_of},
                  {"Pad", pad},
                  {"Resize", resize},
                  {"Attention", attention},
                  {"MultiHeadAttention", multi_head_attention},
                  {"DynamicQuantizeLinear", dynamic_quantize}});
    return table;
  }();
  if (is_elementwise(vertex)) return elementwise;
  // onnxruntime's operators of these names have the same shapes as ONNX's, but for its Attention.
  const bool known_domain =
      vertex.node.domain.empty() || (vertex.node.domain == "com.microsoft" && vertex.node.op != "Attention");
  const auto found = known_domain ? rules.find(vertex.node.op) : rules.end();
  return found != rules.end() ? found->second : nullptr;
}

}  // namespace

void infer_shapes(Vertex& vertex, Symbols& symbols) {
  const ShapeRule rule = rule_for(vertex);
  if (rule == nullptr || vertex.in(0) == nullptr) return;
  const Site site{vertex, vertex.node, symbols};
  if (std::ranges::all_of(vertex.inputs, [](const Wire* input) { return input == nullptr || input->shape; })) {
    vertex.out()->shape = rule(site);
  } else if (rule == reshape && vertex.in(1) != nullptr && vertex.in(1)->shape) {
    vertex.out()->shape = site.sizes_in(1);
    for (size_t axis = 0; vertex.out()->shape && axis < vertex.out()->shape->size(); ++axis) {
      Size& size = (*vertex.out()->shape)[axis];
      if (!size.always_positive()) size = symbols.unknown();
    }
  }
}

}  // namespace pdiff::passes
