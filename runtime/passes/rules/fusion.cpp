#include <algorithm>
#include <utility>

#include "runtime/graph/error.h"
#include "runtime/passes/core/building.h"
#include "runtime/passes/core/operators.h"
#include "runtime/passes/patterns/match.h"
#include "runtime/passes/patterns/pairing.h"
#include "runtime/passes/rules/rules.h"

namespace pdiff::passes {
namespace {

/// What a fusion works with.
struct Fuser {
  Network& network;
  Vertex& anchor;
  int newest_opset;
  Lens lens{false};

  /// What stands against any fusion, or nothing. If nothing, new nodes go to the place of the match's result.
  std::string check(const Match& match, std::string_view op, int opset) const {
    if (!match.obstacle.empty()) return match.obstacle;
    if (opset > newest_opset) return fmt::format("{} needs opset {}", op, opset);
    const DType type = match.result->dtype;
    if (type != DType::f32 && type != DType::f16 && type != DType::bf16)
      return fmt::format("it computes in {}", name_of(type));
    if (!match.result->shape) return "its shape is not known";
    network.insert_before(*match.result->producer);
    return {};
  }

  /// It takes the anchor's place in the model's modules.
  Wire* add(std::string_view op, int opset, std::vector<Wire*> inputs, std::vector<Attribute> attributes) const {
    const Node& old = anchor.node;
    while (inputs.back() == nullptr) inputs.pop_back();
    Node node{.name = old.name.substr(0, old.name.rfind('/') + 1).append(op),
              .op = std::string(op),
              .opset = std::max(opset, old.opset),
              .attributes = std::move(attributes),
              .scope = old.scope,
              .origin = old.origin};
    return network.add(std::move(node), inputs).out();
  }

  /// A pattern that shows only when Casts and Q/DQ pairs are looked through.
  template <class Matcher>
  Outcome refuse_rounded(Matcher matcher) const {
    const auto match = matcher(Lens(true), anchor);
    return match ? Outcome("a Cast or a Q/DQ pair rounds inside it") : Outcome(false);
  }
};

Outcome fuse_norm(const Fuser& fuser, bool centered) {
  const auto match_kind = [centered](const Lens& lens, Vertex& anchor) {
    auto match = match_norm(lens, anchor);
    return match && match->centered == centered && match->result != anchor.out() ? match : std::nullopt;
  };
  const auto match = match_kind(fuser.lens, fuser.anchor);
  if (!match) return fuser.anchor.is("ReduceMean") ? fuser.refuse_rounded(match_kind) : false;
  const std::string_view op = centered ? "LayerNormalization" : "RMSNormalization";
  const int opset = centered ? 17 : 23;
  if (std::string obstacle = fuser.check(*match, op, opset); !obstacle.empty()) return obstacle;
  std::vector<Wire*> inputs = match->operands;
  const Wire& x = *inputs[0];
  if (!x.has_shape_of(*match->result)) return "a constant raises its rank";
  if (inputs[1] == nullptr) {
    const auto shape = fixed_values({x.shape->end() + match->axis, x.shape->end()});
    if (!shape) return "its width is not fixed";
    inputs[1] = add_filled(fuser.network, x.dtype, *shape, 1);
  }
  Wire* fused = fuser.add(op, opset, inputs, {{"axis", match->axis}, {"epsilon", static_cast<float>(match->epsilon)}});
  if (fuser.anchor.is(op)) return fuser.network.succeed(fuser.anchor, *fused->producer, match->result);
  return fuser.network.replace(match->result, fused);
}

Outcome fuse_layer_norm(const Fuser& fuser) { return fuse_norm(fuser, true); }
Outcome fuse_rms_norm(const Fuser& fuser) { return fuse_norm(fuser, false); }

Outcome fuse_gelu(const Fuser& fuser) {
  const auto match_gelu = [](const Lens& lens, Vertex& anchor) {
    const auto match = match_activation(lens, anchor);
    return match && match->function != ActivationMatch::Function::other ? match : std::nullopt;
  };
  const auto match = match_gelu(fuser.lens, fuser.anchor);
  if (!match) return fuser.refuse_rounded(match_gelu);
  if (std::string obstacle = fuser.check(*match, "Gelu", 20); !obstacle.empty()) return obstacle;
  if (!match->operands[0]->has_shape_of(*match->result)) return "a constant raises its rank";
  const std::string form = match->function == ActivationMatch::Function::gelu ? "none" : "tanh";
  return fuser.network.replace(match->result, fuser.add("Gelu", 20, match->operands, {{"approximate", form}}));
}

Outcome fuse_softmax(const Fuser& fuser) {
  const auto match = match_softmax(fuser.lens, fuser.anchor);
  if (!match) return false;
  if (std::string obstacle = fuser.check(*match, "Softmax", 13); !obstacle.empty()) return obstacle;
  return fuser.network.replace(match->result, fuser.add("Softmax", 13, match->operands, {{"axis", match->axis}}));
}

/// The one axis of x, beside the batch and the last, along which the tables vary; the last but one if there is none.
std::optional<int64_t> sequence_axis(const Wire& x, const Wire& table) {
  std::optional<int64_t> found;
  if (table.rank() < 1 || table.rank() > x.rank()) return found;
  for (int64_t axis = x.rank() - table.rank(); axis < x.rank() - 1; ++axis) {
    const Size& size = table.dim(axis - x.rank());
    if (size == 1) continue;
    if (size != x.dim(axis) || (axis > 0 && found)) return std::nullopt;
    if (axis > 0) found = axis;
  }
  return found.value_or(x.rank() - 2);
}

/// A table as [batch, sequence, pairs]. Nothing here reads the values of x, so all layers come to share it.
Wire* add_rotary_cache(Network& network, const RopeMatch& match, Wire* table, int64_t sequence) {
  Wire* x = match.operands[0];
  const int64_t pairs = x->dim(-1).value() / 2;
  if (!match.half_tables) {
    const int64_t step = match.interleaved ? 2 : 1;
    table = network.add(
        "Slice", {table, network.ints({0}), network.ints({pairs * step}), network.ints({-1}), network.ints({step})});
  }
  std::vector<int64_t> unit_axes;
  for (int64_t axis = 0; axis < table->rank() - 1; ++axis) {
    const int64_t of_x = axis + x->rank() - table->rank();
    if (of_x != 0 && of_x != sequence) unit_axes.push_back(axis);
  }
  table = add_with_axes(network, "Squeeze", table, unit_axes);
  if (table->rank() == 2 && x->dim(0) == 1) table = add_with_axes(network, "Unsqueeze", table, {0});
  if (table->shape == Sizes{x->dim(0), x->dim(sequence), pairs}) return table;
  return network.add("Expand", {table, add_concat(network, {add_dims(network, x, {0, sequence}), network.ints({1})})});
}

Outcome fuse_rope(const Fuser& fuser) {
  const auto match = match_rope(fuser.lens, fuser.anchor);
  if (!match) return fuser.refuse_rounded(match_rope);
  if (std::string obstacle = fuser.check(*match, "RotaryEmbedding", 23); !obstacle.empty()) return obstacle;
  Wire* x = match->operands[0];
  Wire* cos = match->operands[1];
  Wire* sin = match->operands[2];
  const int64_t rank = x->rank();
  const auto sequence =
      rank >= 3 && cos->has_shape_of(*sin) && x->has_shape_of(*match->result) ? sequence_axis(*x, *cos) : std::nullopt;
  // Between the batch and the sequence, or between that and the pairs, lie the heads.
  const bool heads_first = sequence == rank - 2 && rank > 3;
  if (!sequence || (!heads_first && *sequence != 1) || cos->dim(-1) * (match->half_tables ? 2 : 1) != x->dim(-1) ||
      fuser.network.opset() < 11) {
    return "its tables do not provably have one row for each position";
  }
  const Size heads = product_of({x->shape->begin() + (heads_first ? 1 : 2), x->shape->end() - (heads_first ? 2 : 1)});
  if (!heads.is_fixed() || heads == 0) return "its count of heads is not fixed";
  if (!match->half_tables && (!has_equal_pairs(cos, match->interleaved) || !has_equal_pairs(sin, match->interleaved))) {
    return "the two elements of a pair do not provably turn by the same angle";
  }
  Network& network = fuser.network;
  const int64_t width = x->dim(-1).value();
  std::vector<Attribute> attributes{{"interleaved", int64_t{match->interleaved}}};
  Wire* input = x;
  if (!heads_first) attributes.push_back({"num_heads", heads.value()});
  if (!heads_first && rank > 3) input = network.add("Reshape", {x, network.ints({0, 0, heads.value() * width})});
  if (heads_first && rank > 4) {
    input = network.add(
        "Reshape",
        {x, add_concat(network, {network.ints({0, heads.value()}), add_dims(network, x, {*sequence, rank - 1})})});
  }
  Wire* result = fuser.add(
      "RotaryEmbedding", 23,
      {input, add_rotary_cache(network, *match, cos, *sequence), add_rotary_cache(network, *match, sin, *sequence)},
      attributes);
  return network.replace(match->result,
                         input == x ? result : network.add("Reshape", {result, network.add("Shape", {x})}));
}

std::string attention_obstacle(const Fuser& fuser, const AttentionMatch& match) {
  const Wire& q = *match.operands[AttentionMatch::kQueries];
  const Wire& k = *match.operands[AttentionMatch::kKeys];
  const Wire& v = *match.operands[AttentionMatch::kValues];
  const int64_t rank = q.rank();
  if ((rank != 3 && rank != 4) || k.rank() != rank || v.rank() != rank)
    return "its tensors do not all have 3, or all 4, axes";
  if (q.dim(0) != k.dim(0) || q.dim(0) != v.dim(0)) return "its batch sizes are not provably equal";
  if (rank == 4 && (k.dim(1) != v.dim(1) || (q.dim(1) != k.dim(1) && k.dim(1) != 1)))
    return "its counts of heads are not provably equal";
  if (fuser.lens.only_reader(fuser.anchor.out(), "MatMul") == nullptr) return "its weights are read elsewhere";
  const Wire* filler = match.operands[AttentionMatch::kFiller];
  // Only such a number is the same whether it replaces a score or is added to one.
  if (filler != nullptr && !(filler->scalar() && *filler->scalar() <= -1e30))
    return "it fills hidden scores with a moderate value";
  const Wire* mask = match.operands[filler != nullptr ? AttentionMatch::kCondition : AttentionMatch::kMask];
  if (mask == nullptr) return {};
  // A mask's last axis must fit the values, or the product with them fails.
  const bool fits = mask->shape && match.result->rank() == rank &&
                    std::equal(q.shape->begin(), q.shape->end() - 1, match.result->shape->begin()) &&
                    (mask->rank() == 0 || mask->dim(-1) == 1 || mask->dim(-1) == k.dim(-1) || k.dim(-1) == v.dim(-2));
  return fits ? "" : "its mask does not provably fit its scores";
}

/// onnxruntime's Attention gives zeros for a row that is hidden by the lowest float, where Softmax gives equal weights.
/// The next float hides a score just as well.
Wire* add_above_lowest(Network& network, Wire* mask) {
  const double below_one = 1 - (mask->dtype == DType::f32 ? 0x1p-24 : mask->dtype == DType::f16 ? 0x1p-11 : 0x1p-8);
  if (const auto value = mask->scalar(); value && !mask->quantized) {
    return *value > -6e4 ? mask : add_filled(network, mask->dtype, mask->constant->type().shape, *value * below_one);
  }
  if (const Vertex* choice = mask->made_by("Where");
      choice != nullptr && choice->inputs.size() == 3 && choice->in(1)->scalar() && choice->in(2)->scalar()) {
    return network.add(
        "Where", {choice->in(0), add_above_lowest(network, choice->in(1)), add_above_lowest(network, choice->in(2))});
  }
  return network.add("Mul", {mask, add_filled(network, mask->dtype, {}, below_one)});
}

/// Additive, and with both of its last axes in full, as runtimes want it. Null if there is none.
Wire* add_attention_mask(Network& network, const AttentionMatch& match) {
  Wire* q = match.operands[AttentionMatch::kQueries];
  Wire* v = match.operands[AttentionMatch::kValues];
  Wire* mask = match.operands[AttentionMatch::kMask];
  if (mask != nullptr) mask = add_above_lowest(network, mask);
  if (Wire* filler = match.operands[AttentionMatch::kFiller]) {
    filler = add_above_lowest(network, filler);
    Wire* zero = add_filled(network, q->dtype, {}, 0);
    mask = network.add("Where", {match.operands[AttentionMatch::kCondition], match.condition_keeps ? zero : filler,
                                 match.condition_keeps ? filler : zero});
  }
  if (mask == nullptr) return mask;
  if (mask->rank() < 2 || mask->dim(-2) != q->dim(-2) || mask->dim(-1) != v->dim(-2)) {
    const int64_t axis = q->rank() - 2;
    mask = network.add("Expand",
                       {mask, add_concat(network, {add_dims(network, q, {axis}), add_dims(network, v, {axis})})});
  }
  return mask->rank() == 3 ? add_with_axes(network, "Unsqueeze", mask, {q->rank() == 3 ? 1 : 0}) : mask;
}

Outcome fuse_attention(const Fuser& fuser) {
  const auto match = match_attention(fuser.lens, fuser.anchor);
  if (!match) return fuser.refuse_rounded(match_attention);
  std::string obstacle = fuser.check(*match, "Attention", 23);
  if (obstacle.empty()) obstacle = attention_obstacle(fuser, *match);
  if (!obstacle.empty()) return obstacle;
  Wire* q = match->operands[AttentionMatch::kQueries];
  std::vector<Attribute> attributes{{"scale", static_cast<float>(match->scale)}};
  if (q->rank() == 3) attributes.insert(attributes.end(), {{"q_num_heads", int64_t{1}}, {"kv_num_heads", int64_t{1}}});
  Wire* k = add_transpose(fuser.network, match->operands[AttentionMatch::kKeys],
                          q->rank() == 3 ? std::vector<int64_t>{0, 2, 1} : std::vector<int64_t>{0, 1, 3, 2});
  Wire* mask = add_attention_mask(fuser.network, *match);
  return fuser.network.replace(
      match->result, fuser.add("Attention", 23, {q, k, match->operands[AttentionMatch::kValues], mask}, attributes));
}

/// The tensor of which this one repeats each head several times in a row; otherwise null.
Wire* before_repeating_heads(const Lens& lens, Wire* wire) {
  const Vertex* merge = lens.made_by(wire, "Reshape");
  const Vertex* repeat = merge != nullptr ? lens.source(merge->in(0))->producer : nullptr;
  const Vertex* split =
      repeat != nullptr && repeat->is_any({"Expand", "Tile"}) ? lens.made_by(repeat->in(0), "Unsqueeze") : nullptr;
  if (split == nullptr || split->in(0)->rank() != 4 || repeat->out()->rank() != 5) return nullptr;
  const Sizes& few = *split->in(0)->shape;
  const Size& times = repeat->out()->dim(2);
  const bool fits = split->out()->shape == Sizes{few[0], few[1], 1, few[2], few[3]} &&
                    repeat->out()->shape == Sizes{few[0], few[1], times, few[2], few[3]} &&
                    wire->shape == Sizes{few[0], few[1] * times, few[2], few[3]};
  return fits ? split->in(0) : nullptr;
}

Outcome group_heads(Network& network, Vertex& attention) {
  const Lens lens(false);
  if (!attention.has_one_result() || attention.in(4) != nullptr) return false;
  Wire* k = before_repeating_heads(lens, attention.in(1));
  Wire* v = before_repeating_heads(lens, attention.in(2));
  if (k == nullptr || v == nullptr || k->dim(1) != v->dim(1) || attention.node.has("kv_num_heads")) return false;
  network.set_input(attention, 1, k);
  network.set_input(attention, 2, v);
  return true;
}

}  // namespace

std::vector<Rule> fusion_rules(int newest_opset) {
  const auto with_cap = [newest_opset](Outcome (*fuse)(const Fuser&)) {
    return [=](Network& network, Vertex& anchor) { return fuse({network, anchor, newest_opset}); };
  };
  return {{"layernorm", {"ReduceMean", "LayerNormalization"}, with_cap(fuse_layer_norm)},
          {"rmsnorm", {"ReduceMean", "RMSNormalization"}, with_cap(fuse_rms_norm)},
          {"gelu", {"Erf", "Tanh"}, with_cap(fuse_gelu)},
          {"softmax", {"Exp"}, with_cap(fuse_softmax)},
          {"rope", {"Add", "Concat"}, with_cap(fuse_rope)},
          {"attention", {"Softmax"}, with_cap(fuse_attention)},
          {"grouped-heads", {"Attention"}, group_heads}};
}

}  // namespace pdiff::passes
