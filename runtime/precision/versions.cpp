#include "runtime/precision/versions.h"

#include <algorithm>
#include <cfloat>
#include <utility>

#include "runtime/graph/convert.h"
#include "runtime/graph/error.h"
#include "runtime/ops/core/builder.h"
#include "runtime/precision/quantize_nodes.h"

namespace pdiff {

bool only_permutes(const Node& node) {
  return !node.inputs.empty() && is_any(node, {"Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"});
}

Versions::Versions(GraphBuilder& builder, const RoundingPlan& plan, const ElementTypes& types, const Policy& policy,
                   std::vector<std::string>& warnings, bool nested)
    : builder_(builder), plan_(plan), types_(types), policy_(policy), warnings_(warnings), nested_(nested) {}

NumberFormat Versions::allowed(const std::string& tensor, const NumberFormat& format) const {
  return policy_.view == Policy::View::weights_only && !plan_.stored().is_fixed(tensor) ? NumberFormat{} : format;
}

std::string Versions::define(const std::string& tensor) {
  if (allowed(tensor, plan_.named_in(tensor)).is_exact()) return tensor;
  return exact_[tensor] = builder_.new_name(tensor + "~exact");
}

std::string Versions::define_reference(const std::string& tensor) {
  return references_[tensor] = builder_.new_name(tensor + "~reference");
}

const std::string& Versions::source_of(const std::string& tensor) const {
  if (const auto found = references_.find(tensor); found != references_.end()) return found->second;
  const auto found = exact_.find(tensor);
  return found != exact_.end() ? found->second : tensor;
}

void Versions::add_named(const std::string& tensor) {
  if (const auto exact = exact_.find(tensor); exact != exact_.end())
    version(tensor, exact->second, plan_.named_in(tensor));
}

std::string Versions::read_named(const std::string& tensor) {
  return version(tensor, source_of(tensor), plan_.named_in(tensor));
}

std::string Versions::read(const Node& node, size_t index, size_t input) {
  const std::string& tensor = node.inputs[input];
  NumberFormat format = plan_.read_in(index, input);
  if (!format.is_grouped()) return version(tensor, source_of(tensor), format);
  const Grouping grouping = grouping_of(node, input, format);
  // A vector of weights makes one channel.
  if (format.scaling == NumberFormat::Scaling::channel && grouping.axis < 0 && plan_.stored().is_fixed(tensor)) {
    format.scaling = NumberFormat::Scaling::tensor;
  }
  return version(tensor, source_of(tensor), format, format.is_grouped() ? grouping : Grouping{});
}

Versions::Grouping Versions::grouping_of(const Node& product, size_t input, const NumberFormat& format) const {
  const StoredTensors& stored = plan_.stored();
  const auto weight = stored.weight_input(product);
  const OperandAxes axes = operand_axes(product, input);
  if (stored.is_fixed(product.inputs[input])) {
    const Shape shape = stored.value(product.inputs[input]).type().shape;
    const int64_t rank = std::ssize(shape);
    if (format.scaling == NumberFormat::Scaling::channel) return {rank < 2 ? -1 : resolve_axis(axes.channel, rank)};
    const int64_t axis = resolve_axis(rank < 2 ? 0 : axes.summed, rank);
    return {axis, shape[axis]};
  }
  if (!weight) return {axes.summed};
  const int64_t length = grouping_of(product, *weight, {.scaling = NumberFormat::Scaling::block}).length.value_or(0);
  return {axes.summed, product.is("Conv") ? length * product.get_int("group", 1) : length};
}

std::string Versions::version(const std::string& tensor, const std::string& source, const NumberFormat& format,
                              const Grouping& grouping) {
  if (allowed(tensor, format).is_exact()) return source;
  const std::tuple key(source, format.name(), grouping.axis);
  if (const auto found = made_.find(key); found != made_.end()) return found->second;

  const NumberFormat held = plan_.held_in(tensor);
  const bool from_source = format == held || (format.is_scaled() && plan_.stored().is_fixed(tensor));
  const std::string input = from_source ? source : version(tensor, source, held);
  const auto exact = exact_.find(tensor);
  const bool is_own = source == (exact == exact_.end() ? tensor : exact->second);
  // A subgraph must not take a name that the graph around it may give to a tensor that both read.
  const std::string stem = (is_own ? tensor : source) + (nested_ ? "~inner~" : "~");
  const bool is_named = is_own && exact != exact_.end() && format == plan_.named_in(tensor);
  const std::string output = is_named ? tensor : builder_.new_name(stem + format.name());
  TensorFormat record{.format = format, .losses_at = {output}};
  const DType declared = types_.at(tensor);
  if (!format.is_scaled()) {
    add_rounding(input, format.element, output);
  } else if (declared == DType::f32) {
    quantize(tensor, input, output, grouping, record);
  } else {
    const std::string wide = builder_.new_name(output + "~fp32");
    quantize(tensor, builder_.cast(input, DType::f32, builder_.new_name(input + "~fp32")), wide, grouping, record);
    builder_.cast(wide, declared, output);
  }
  if (is_own && !nested_) {
    TensorFormat& known = formats_[tensor];
    if (is_narrower(format, known.format)) std::swap(known, record);
    known.losses_at.insert(known.losses_at.end(), record.losses_at.begin(), record.losses_at.end());
  }
  return made_[key] = output;
}

void Versions::add_rounding(const std::string& input, DType type, const std::string& output) {
  builder_.node("Round", 1, {input}, output, {{"to", static_cast<int64_t>(type)}});
  builder_.graph.nodes.back().domain = "pdiff";
}

const TensorRange& Versions::range_of_tensor(const std::string& tensor) const {
  const std::string* name = &tensor;
  for (const Node* node = plan_.producer(*name); node != nullptr; node = plan_.producer(*name)) {
    const bool shares = plan_.keeps_range(*node) && plan_.held_in(node->inputs[0]).is_scaled();
    if ((!only_permutes(*node) && !shares) || plan_.stored().is_fixed(node->inputs[0])) break;
    name = node->inputs.data();
  }
  require(policy_.ranges != nullptr, "{} needs calibration ranges", policy_.name());
  const auto found = policy_.ranges->tensors.find(*name);
  require(found != policy_.ranges->tensors.end(),
          "the calibration ranges have no tensor '{}': they were taken from another model or with other smoothing",
          *name);
  return found->second;
}

void Versions::warn_once(const std::string& kind, std::string message) {
  if (warned_.insert(kind).second) warnings_.push_back(std::move(message));
}

void Versions::quantize(const std::string& tensor, const std::string& input, const std::string& output,
                        const Grouping& grouping, TensorFormat& record) {
  using Kind = NumberFormat::Scaling;
  const NumberFormat& format = record.format;
  const bool is_stored = plan_.stored().is_fixed(tensor);
  const bool has_known_scales = format.scaling == Kind::tensor || (format.scaling == Kind::channel && is_stored);
  const auto axis = format.scaling == Kind::channel ? std::optional(grouping.axis) : std::nullopt;
  std::vector<Interval> intervals;
  int64_t infinities = 0;
  if (is_stored && (has_known_scales || format.scaling == Kind::nv)) {
    const Tensor values = convert(plan_.stored().value(tensor).read_once(), DType::f32);
    intervals = channel_intervals(values, axis);
    if (!axis) infinities = summarize(values.values<float>()).infinities;
  } else if (has_known_scales || format.scaling == Kind::nv) {
    const TensorRange& range = range_of_tensor(tensor);
    intervals = {choose_interval(range, format, policy_)};
    infinities = range.values.infinities;
    if (range.values.min > range.values.max && infinities == 0) {
      warn_once(
          "unseen",
          fmt::format("calibration saw no finite value of '{}', so its scale is 1: calibrate on samples that fill it",
                      tensor));
    }
  }
  if (infinities != 0) {
    warn_once("infinite", fmt::format("'{}' holds infinities, which {} clips to the ends of its finite range", tensor,
                                      format.name()));
  }
  for (const Interval& interval : intervals) {
    record.low = std::min(record.low, interval.low);
    record.high = std::max(record.high, interval.high);
  }

  QuantizeNodes nodes(builder_, format, input, output);
  record.losses_at = {nodes.codes()};
  if (!has_known_scales) {
    require(format.scaling != Kind::channel || grouping.length,
            "'{}' cannot be {}: only the input of a linear layer has a scale for each row", tensor, format.name());
    const float outer = std::max(-record.low, record.high) / (kernels::kFp4E2M1.max() * kernels::kFp8E4M3.max());
    const int64_t block =
        format.scaling == Kind::channel ? std::max<int64_t>(grouping.length.value_or(1), 1) : format.block;
    return nodes.with_block_scales(grouping.axis, block, grouping.length, policy_.scheme, outer < FLT_MIN ? 1 : outer);
  }
  std::vector<Scaling> scalings;
  for (const Interval& interval : intervals) {
    // A channel of zeros takes the tensor's scale, so that an int32 bias keeps its steps.
    const bool is_zero = interval.low == interval.high;
    scalings.push_back(choose_scaling(is_zero ? Interval{record.low, record.high} : interval, format, policy_.scheme));
    if (is_integer(format.element)) integer_steps_[output].push_back(scalings.back().scale);
  }
  if (!axis) std::tie(record.scale, record.zero_point) = std::pair(scalings[0].scale, scalings[0].zero_point);
  nodes.with_known_scales(scalings, axis);
}

std::optional<std::string> Versions::read_integer_bias(const Node& product, const Node& rewritten) {
  const auto a = integer_steps_.find(rewritten.inputs[0]);
  const auto b = integer_steps_.find(rewritten.inputs[1]);
  if (a == integer_steps_.end() || b == integer_steps_.end() || a->second.size() != 1) return std::nullopt;
  const Tensor bias = plan_.stored().value(product.inputs[2]).read_once();
  std::vector<float> steps = b->second;
  for (float& step : steps) step *= a->second[0];
  const bool lines_up = steps.size() == 1 || (bias.size() == std::ssize(steps) && bias.shape().back() == bias.size());
  auto result = lines_up ? add_integer_bias(builder_, product.inputs[2], bias, steps) : std::nullopt;
  if (!result) {
    warn_once("bias", fmt::format("the bias of '{}' does not fit int32 in the steps of its sums, so it stays float32",
                                  product.label()));
  }
  return result;
}

}  // namespace pdiff
