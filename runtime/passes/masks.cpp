#include "runtime/passes/masks.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "runtime/graph/convert.h"
#include "runtime/graph/node_kind.h"
#include "runtime/passes/core/inference.h"
#include "runtime/passes/core/operators.h"
#include "runtime/passes/rules/rules.h"

namespace pdiff {
namespace {

using namespace passes;

constexpr double kHuge = 9984;  // 10000 in bf16

bool is_softmax_input(const Use& use) { return takes_scores(use.vertex->node, use.input); }

bool passes_on(const Use& use) {
  const Vertex& vertex = *use.vertex;
  return hands_on_mask(vertex.node, use.input) && (!is_cast(vertex) || is_float(vertex.out()->dtype));
}

/// The tensors whose values go into a softmax with no layer between.
std::unordered_set<const Wire*> find_score_terms(Network& network) {
  std::unordered_set<const Wire*> terms;
  for (auto vertex = network.vertices().rbegin(); vertex != network.vertices().rend(); ++vertex) {
    if (vertex->removed) continue;
    const bool feeds = std::ranges::any_of(vertex->outputs, [&](const Wire* output) { return terms.contains(output); });
    for (size_t input = 0; input < vertex->inputs.size(); ++input) {
      const Use use{&*vertex, input};
      if (vertex->in(input) != nullptr && (is_softmax_input(use) || (feeds && passes_on(use))))
        terms.insert(vertex->in(input));
    }
  }
  return terms;
}

double most_extreme(const Tensor& tensor) {
  const std::vector<double> values = to_doubles(tensor);
  return values.empty() ? 0 : std::ranges::max(values, {}, [](double value) { return std::abs(value); });
}

struct Mask {
  Vertex* reader;
  Wire* constant;  // null for a ConstantOfShape's own value
  size_t input;
  double value;  // as it is stored
  std::vector<const Wire*> carriers;
  std::vector<const Vertex*> softmaxes;
  std::vector<Use> comparisons;  // with the same constant, which must change with it
  std::string obstacle;
};

class MaskFinder {
 public:
  explicit MaskFinder(Network& network) : terms_(find_score_terms(network)) {}

  std::vector<Mask> masks_at(Vertex& vertex) const {
    std::vector<Mask> masks;
    if (const Weight* filler = vertex.is("ConstantOfShape") ? vertex.node.find<Weight>("value") : nullptr) {
      if (!terms_.contains(vertex.out()) || vertex.out()->constant || !is_float(filler->type().dtype)) return masks;
      if (const double value = most_extreme(filler->tensor()); value <= -kHuge)
        masks.push_back({&vertex, nullptr, 0, value});
    }
    for (size_t input = 0; input < vertex.inputs.size() && !vertex.out()->constant; ++input) {
      Wire* constant = vertex.in(input);
      const Use use{&vertex, input};
      if (constant == nullptr || !constant->constant || !is_float(constant->dtype) || vertex.is("Max")) continue;
      if (!is_softmax_input(use) && !(passes_on(use) && terms_.contains(vertex.out()))) continue;
      const double value = most_extreme(constant->constant->tensor());
      if (value * sign_in_scores(use) <= -kHuge) masks.push_back({&vertex, constant, input, value});
    }
    for (Mask& mask : masks) follow(mask);
    return masks;
  }

 private:
  /// Masks are also written as scores - hidden * 1e9, or as (visible - 1) * 1e9.
  static double sign_in_scores(const Use& use) {
    const Vertex& vertex = *use.vertex;
    if (vertex.is("Sub") && use.input == 1) return -1;
    if (!vertex.is("Mul") || vertex.in(1 - use.input) == nullptr) return 1;
    const Vertex* factor = vertex.in(1 - use.input)->made_by("Sub");
    const bool negative = factor != nullptr && factor->in(1) != nullptr && factor->in(1)->scalar() == 1;
    const bool subtracted =
        vertex.out()->has_one_use() && vertex.out()->uses[0].vertex->is("Sub") && vertex.out()->uses[0].input == 1;
    return negative != subtracted ? -1 : 1;
  }

  void follow(Mask& mask) const {
    if (mask.constant != nullptr && mask.constant->quantized) mask.obstacle = "it is already quantized";
    if (is_softmax_input({mask.reader, mask.input})) return mask.softmaxes.push_back(mask.reader);
    std::unordered_set<const Wire*> reached{mask.reader->out()};
    mask.carriers = {mask.reader->out()};
    for (size_t next = 0; next < mask.carriers.size(); ++next) {
      const Wire& carrier = *mask.carriers[next];
      if (carrier.pins > 0) mask.obstacle = "the mask is an output, or a subgraph reads it";
      for (const Use& use : carrier.uses) {
        if (!goes_on(mask, use)) continue;
        for (const Wire* output : use.vertex->outputs) {
          if (reached.insert(output).second) mask.carriers.push_back(output);
        }
      }
    }
  }

  bool goes_on(Mask& mask, const Use& use) const {
    const Vertex& reader = *use.vertex;
    const Wire* other = reader.inputs.size() == 2 ? reader.in(1 - use.input) : nullptr;
    const double number = other != nullptr ? std::abs(other->scalar().value_or(NAN)) : NAN;
    if (is_quantizer(reader)) mask.obstacle = "it is already quantized";
    if (reader.is_any({"Mul", "Div"}) && std::abs(number - 1) > 0.01) mask.obstacle = "the mask is scaled afterwards";
    if (passes_on(use)) return true;
    if (is_softmax_input(use)) {
      mask.softmaxes.push_back(&reader);
    } else if (reader.is("Equal") && number >= kHuge) {
      mask.comparisons.push_back({use.vertex, 1 - use.input});
    } else if (!reader.is_any({"Shape", "Size"}) && !(reader.is("CastLike") && use.input == 1) &&
               !(is_cast(reader) && reader.out()->dtype == DType::boolean) && !(reader.is("Equal") && number == 0)) {
      mask.obstacle = fmt::format("the mask is also read by a {}", reader.node.op);
    }
    return false;
  }

  std::unordered_set<const Wire*> terms_;
};

Weight clamped(const Tensor& tensor, double value) {
  Tensor result(DType::f64, tensor.shape());
  std::ranges::transform(to_doubles(tensor), result.values<double>().begin(), [&](double element) {
    return std::abs(element) >= kHuge ? std::copysign(value, element) : element;
  });
  return Weight(convert(result, tensor.dtype()));
}

Outcome clamp(Network& network, const Mask& mask, double value) {
  if (std::abs(mask.value) <= std::abs(value) * 1.01) return false;
  if (!mask.obstacle.empty()) return mask.obstacle;
  const auto clamp_input = [&](const Use& use) {
    const Tensor& tensor = use.vertex->in(use.input)->constant->tensor();
    network.set_input(*use.vertex, use.input, network.constant(clamped(tensor, value), "mask_value"));
  };
  for (const Use& comparison : mask.comparisons) clamp_input(comparison);
  if (mask.constant != nullptr) {
    clamp_input({mask.reader, mask.input});
  } else {
    mask.reader->node.set("value", clamped(mask.reader->node.get<Weight>("value").tensor(), value));
  }
  return true;
}

}  // namespace

bool takes_scores(const Node& node, size_t input) {
  if (is_any(node, {"Softmax", "LogSoftmax"})) return true;
  if (node.op == "Attention") return input == (node.domain.empty() ? 3 : 5);
  return (node.op == "MultiHeadAttention" && input == 5) || (node.op == "GroupQueryAttention" && input == 10);
}

bool hands_on_mask(const Node& node, size_t input) {
  if (node.is("Where")) return input > 0;
  if (is_any(node, {"ScatterND", "ScatterElements", "Pad"})) return input != 1;
  if (is_any(node, {"Add", "Sub", "Sum", "Mul", "Min", "Max"}) || input < moved_inputs(node)) return true;
  if (node.is("Cast")) return is_float(dtype_from_onnx(node.get_int("to", 1)));
  return input == 0 && (is_any(node, {"CastLike", "Trilu", "Clip", "Div"}) || node.op.ends_with("QuantizeLinear") ||
                        node.op.ends_with("DequantizeLinear"));
}

std::vector<Rule> passes::mask_rules(double value) {
  return {
      {"mask-constant", {}, [value, finder = std::optional<MaskFinder>()](Network& network, Vertex& vertex) mutable {
         if (!finder) finder.emplace(network);
         Outcome outcome = false;
         for (const Mask& mask : finder->masks_at(vertex)) {
           if (!outcome.changed) outcome = clamp(network, mask, value);
         }
         return outcome;
       }}};
}

std::vector<MaskConstant> find_mask_constants(const Graph& graph) {
  Network network(graph);
  const MaskFinder finder(network);
  std::vector<MaskConstant> found;
  for (Vertex& vertex : network.vertices()) {
    for (const Mask& mask : finder.masks_at(vertex)) {
      MaskConstant& described = found.emplace_back();
      described.tensor = (mask.constant != nullptr ? mask.constant : vertex.out())->name;
      described.node = vertex.index;
      described.value = -std::abs(mask.value);
      described.obstacle = mask.obstacle;
      for (const Wire* carrier : mask.carriers) described.carriers.push_back(carrier->name);
      for (const Vertex* softmax : mask.softmaxes) described.softmaxes.push_back(softmax->index);
      std::ranges::sort(described.softmaxes);
    }
  }
  return found;
}

}  // namespace pdiff
