#include "runtime/inputs/input_roles.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "runtime/inputs/dataflow.h"
#include "runtime/inputs/matching.h"

namespace pdiff {
namespace {

using Use = Dataflow::Use;

constexpr size_t kMaxTraced = 512;  // tensors for each input: its meaning shows within a few steps

/// What the nodes near an input reveal about it.
struct Evidence {
  std::optional<int64_t> limit;
  bool indexes = false;
  bool positions = false;
  bool masks = false;
  bool blocks = false;
  bool counts = false;
  bool must_be_positive = false;
  bool is_cached = false;
  bool is_convolved = false;
  std::optional<double> angle;
  std::map<int64_t, int64_t> sizes;
};

/// How a tensor derives from the input: as gain * input + offset, if it `is_exact`.
struct Trace {
  std::string_view name;
  double gain = 1;
  double offset = 0;
  bool is_exact = true;
  bool keeps_shape = true;
  std::optional<double> span;  // the input's likely upper end, from how it is first clipped or scaled
};

bool only_moves_values(Use use) {
  const Node& node = *use.node;
  if (is_one_of(node, {"Concat"})) return true;
  if (is_one_of(node, {"Where"})) return use.slot > 0;
  return use.slot == 0 && is_one_of(node, {"Identity", "Cast", "CastLike", "Reshape", "Unsqueeze", "Squeeze", "Flatten",
                                           "Transpose", "Slice", "Split", "Expand", "Tile", "Pad", "Gather", "GatherND",
                                           "GatherElements", "Clip", "QuantizeLinear", "DequantizeLinear"});
}

std::optional<double> single(const std::vector<double>& values) {
  return values.size() == 1 && std::abs(values[0]) < 1e15 ? std::optional(values[0]) : std::nullopt;
}

/// Whether this use reads indices, and if known how many rows they choose from.
struct Lookup {
  std::optional<int64_t> rows;
  bool by_position = false;
};

std::optional<Lookup> lookup_at(const Dataflow& flow, Use use) {
  const Node& node = *use.node;
  const auto rows = [&](size_t table, int64_t axis) { return flow.size_of_axis(input_at(node, table), axis); };
  if (use.slot == 1 && is_one_of(node, {"Gather", "GatherElements", "ScatterElements"})) {
    return Lookup{rows(0, node.get_int("axis", 0))};
  }
  if (use.slot == 1 && node.op == "GatherBlockQuantized") return Lookup{rows(0, node.get_int("gather_axis", 0))};
  if (use.slot == 1 && is_one_of(node, {"GatherND", "ScatterND"})) return Lookup{};
  if (use.slot == 0 && node.op == "OneHot") {
    const auto depth = single(flow.constant(input_at(node, 1)));
    return depth ? Lookup{static_cast<int64_t>(*depth)} : Lookup{};
  }
  if (node.op == "RotaryEmbedding" && use.slot == (node.domain.empty() ? 3 : 1)) return Lookup{rows(2, 0), true};
  if (is_one_of(node, {"EmbedLayerNormalization", "QEmbedLayerNormalization"})) {
    if (use.slot <= 1) return Lookup{rows(use.slot == 0 ? 2 : 4, 0)};
    if (use.slot == 8 && node.op[0] == 'E') return Lookup{rows(3, 0), true};
  }
  return std::nullopt;
}

class Tracer {
 public:
  Tracer(const Dataflow& flow, const std::string& input) : flow_(flow), pending_{{input}}, seen_{input} {}

  Evidence run() {
    for (size_t next = 0; next < std::min(pending_.size(), kMaxTraced); ++next) {
      const Trace trace = pending_[next];
      for (const Use use : flow_.uses(trace.name)) {
        if (use.node->outputs.empty()) continue;
        if (is_one_of(*use.node, {"Sin", "Cos"})) note_angle(trace);
        if (trace.is_exact) note_lookup(trace, use);
        if (trace.is_exact && trace.gain == 1 && trace.offset == 0) note_meaning(use);
        if (trace.keeps_shape) note_shape(use);
        follow(trace, use);
      }
    }
    return evidence_;
  }

 private:
  void note_angle(const Trace& trace) {
    // A time that the graph does not scale runs to 1000. No narrow format holds the value, so its rounding shows.
    if (!evidence_.angle) evidence_.angle = trace.span.value_or(1000) * 637 / 1000;
  }

  void note_lookup(const Trace& trace, Use use) {
    const auto lookup = lookup_at(flow_, use);
    if (!lookup) return;
    evidence_.indexes = true;
    evidence_.positions |= lookup->by_position;
    if (!lookup->rows || !(trace.gain >= 1)) return;
    const double limit = std::ceil((static_cast<double>(*lookup->rows) - trace.offset) / trace.gain);
    evidence_.limit = std::min(evidence_.limit.value_or(INT64_MAX), static_cast<int64_t>(std::clamp(limit, 1.0, 1e15)));
  }

  void note_meaning(Use use) {
    const Node& node = *use.node;
    const auto operand = [&](size_t slot) { return flow_.constant(input_at(node, slot)); };
    evidence_.masks |= (node.op == "Sub" && use.slot == 1 && single(operand(0)) == 1) ||
                       (node.op == "Cast" && node.get_int("to", 0) == static_cast<int64_t>(DType::boolean)) ||
                       is_one_of(node, {"Not", "And"}) || (node.op == "Attention" && use.slot == 3) ||
                       (node.op == "EmbedLayerNormalization" && use.slot == 7);
    if (node.op == "Where" && use.slot == 0) {
      const std::vector<double> chosen = operand(1);
      evidence_.blocks |= chosen.size() == 1 && chosen[0] <= -1e3;
    }
    if (node.op == "Add") {
      const auto readers = flow_.uses(node.outputs[0]);
      evidence_.blocks |= readers.size() == 1 && readers[0].node->op == "Softmax" && use.slot == 1;
    }
    evidence_.counts |= (node.op == "Range" && use.slot == 1) ||
                        (is_one_of(node, {"LSTM", "GRU", "RNN"}) && use.slot == 4) ||
                        (node.op == "Less" && use.slot == 1) || (node.op == "ReverseSequence" && use.slot == 1);
    evidence_.must_be_positive |= is_one_of(node, {"Log", "Sqrt", "Reciprocal"}) || (node.op == "Div" && use.slot == 1);
    evidence_.is_convolved |= use.slot == 0 && is_one_of(node, {"Conv", "STFT"});
  }

  void note_shape(Use use) {
    const Node& node = *use.node;
    evidence_.is_cached |= (node.op == "Concat" && use.slot == 0 && flow_.is_output(node.outputs[0])) ||
                           (node.op == "GroupQueryAttention" && (use.slot == 3 || use.slot == 4)) ||
                           (node.is("Attention") && (use.slot == 4 || use.slot == 5));
    if (use.slot != 0) return;
    const auto weight_size = [&](int64_t axis) { return flow_.size_of_axis(input_at(node, 1), axis); };
    if (const auto size = weight_size(1); size && node.op == "Conv") {
      evidence_.sizes[1] = *size * std::clamp<int64_t>(node.get_int("group", 1), 1, 1 << 14);
    }
    if (const auto size = weight_size(0); size && node.op == "ConvTranspose") evidence_.sizes[1] = *size;
    if (const auto size = weight_size(-2); size && node.op == "MatMul") evidence_.sizes[-1] = *size;
  }

  void follow(Trace trace, Use use) {
    const Node& node = *use.node;
    trace.keeps_shape &= is_one_of(node, {"Identity", "Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"});
    if (only_moves_values(use)) {
      if (node.op == "Clip" && !trace.span) trace.span = single(flow_.constant(input_at(node, 2)));
    } else if (use.slot < 2 && is_one_of(node, {"Add", "Sub", "Mul", "Div", "MatMul", "Gemm", "Einsum"})) {
      apply_arithmetic(trace, use);
    } else {
      return;
    }
    for (const std::string& output : node.outputs) {
      trace.name = output;
      if (seen_.insert(output).second) pending_.push_back(trace);
    }
  }

  void apply_arithmetic(Trace& trace, Use use) const {
    const Node& node = *use.node;
    const std::vector<double> other = flow_.constant(input_at(node, 1 - use.slot));
    double largest = other.empty() ? 1 : 0;
    for (const double value : other) largest = std::max(largest, std::abs(value));
    const auto scalar = single(other);
    if (node.op == "Add" || node.op == "Sub") {
      trace.is_exact &= node.op == "Add" ? scalar.has_value() : scalar && use.slot == 0;
      trace.offset += scalar.value_or(0) * (node.op == "Add" ? 1 : -1);
      return;
    }
    trace.is_exact &= node.op == "Mul" && scalar > 0;
    const double factor = node.op == "Div" && largest > 0 ? 1 / largest : largest;
    if (!trace.span && factor > 2) trace.span = 1;
    if (!trace.span && scalar >= 10 && node.op == "Div" && use.slot == 0) trace.span = scalar;
    trace.gain *= factor;
    trace.offset *= factor;
  }

  const Dataflow& flow_;
  std::vector<Trace> pending_;
  std::unordered_set<std::string_view> seen_;
  Evidence evidence_;
};

/// One value, or one for each item of a batch.
bool is_scalar(const ValueInfo& input) {
  if (!input.dims) return false;
  const std::vector<Dim>& dims = *input.dims;
  if (dims.empty()) return true;
  const bool starts_with_batch = dims[0].size ? *dims[0].size <= 4 : !mentions(dims[0].name, {"seq", "len", "token"});
  return starts_with_batch && std::all_of(dims.begin() + 1, dims.end(), [](const Dim& dim) { return dim.size == 1; });
}

Role role_of(const ValueInfo& input, const Evidence& evidence) {
  const auto is_called = [&](std::initializer_list<std::string_view> words) { return mentions(input.name, words); };
  const bool scalar = is_scalar(input);
  const size_t rank = input.dims ? input.dims->size() : 0;
  const bool is_called_position =
      is_called({"position", "pos_id"}) || plain_name(input.name) == "pos" || plain_name(input.name).ends_with("_pos");
  if (evidence.blocks && (is_called({"mask"}) || !is_float(input.dtype))) return Role::block_mask;
  if (input.dtype == DType::boolean || (is_called({"mask"}) && !evidence.indexes && !is_called({"masked"})))
    return Role::mask;
  if (is_float(input.dtype)) {
    if (evidence.angle && scalar) return is_called_position ? Role::position : Role::angle;
    if (evidence.angle && (is_called_position || is_called({"ids"}))) return Role::position;
    if (evidence.indexes && evidence.limit) return Role::index;
    if (rank >= 3 && (evidence.is_cached || is_called({"past", "cache"}))) return Role::cache;
    if (evidence.masks && rank == 2) return Role::mask;
    const bool is_setting = rank <= 1 && is_called({"scale", "speed", "temperature", "sigma"});
    return evidence.must_be_positive || is_setting ? Role::positive : Role::data;
  }
  if (evidence.positions || is_called_position) return Role::position;
  if (evidence.indexes) return is_called({"type", "segment"}) ? Role::token_type : Role::index;
  if (scalar && (evidence.counts || is_called({"len"}))) return Role::length;
  if (evidence.masks) return Role::mask;
  if (evidence.angle && bits_of(input.dtype) >= 32) return scalar ? Role::angle : Role::position;
  return evidence.must_be_positive ? Role::positive : Role::data;
}

/// What is added to a count from 0 to make this tensor, if it is such a count.
std::optional<int64_t> offset_of_count(const Dataflow& flow, std::string_view name, int steps) {
  const Node* node = flow.producer(name);
  if (node == nullptr || steps == 0) return std::nullopt;
  const auto constant = [&](size_t slot) {
    return static_cast<int64_t>(single(flow.constant(input_at(*node, slot))).value_or(0));
  };
  if (node->op == "Range") return flow.constant(input_at(*node, 1)).empty() ? std::optional(constant(0)) : std::nullopt;
  if (node->op == "CumSum") return 1;
  const bool is_arithmetic = is_one_of(*node, {"Add", "Sub", "Mul"});
  for (size_t slot = 0; slot < (is_arithmetic || node->op == "Where" ? node->inputs.size() : 1); ++slot) {
    if (!is_arithmetic && !only_moves_values({node, slot})) continue;
    const auto offset = offset_of_count(flow, input_at(*node, slot), steps - 1);
    if (!offset) continue;
    if (node->op == "Add" && slot < 2) return *offset + constant(1 - slot);
    if (node->op == "Sub") return slot == 0 ? std::optional(*offset - constant(1)) : std::nullopt;
    return node->op == "Clip" ? std::nullopt : offset;
  }
  return std::nullopt;
}

}  // namespace

std::vector<InputRole> find_roles(const Graph& graph) {
  const Dataflow flow(graph);
  std::vector<InputRole> roles;
  for (const ValueInfo& input : graph.inputs) {
    const Evidence evidence = Tracer(flow, input.name).run();
    const size_t rank = input.dims ? input.dims->size() : 0;
    const bool has_one_signal = rank == 1 || rank == 2 || (rank == 3 && (*input.dims)[1].size.value_or(1) <= 2);
    const bool is_audio = evidence.is_convolved || mentions(input.name, {"wav", "audio", "input_values"});
    roles.push_back({role_of(input, evidence), evidence.limit, evidence.angle.value_or(0),
                     is_float(input.dtype) && has_one_signal && is_audio, evidence.sizes});
  }
  return roles;
}

std::optional<int64_t> position_limit(const Graph& graph) {
  constexpr int kMaxSteps = 10;
  constexpr int64_t kFewestRows = 8;  // a smaller axis is a batch, or heads, that the graph enumerates
  const Dataflow flow(graph);
  std::optional<int64_t> limit;
  for_each_node(graph, [&](const Node& node) {
    for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
      const auto lookup = lookup_at(flow, {&node, slot});
      if (!lookup || lookup->rows.value_or(0) < kFewestRows) continue;
      if (const auto offset = offset_of_count(flow, node.inputs[slot], kMaxSteps)) {
        limit = std::min(limit.value_or(INT64_MAX), std::max<int64_t>(*lookup->rows - *offset, 1));
      }
    }
  });
  return limit;
}

}  // namespace pdiff
