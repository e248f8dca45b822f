#include <utility>

#include "kernels/norm.h"
#include "runtime/ops/nn/support.h"

namespace pdiff::nn {
namespace {

/// LayerNormalization subtracts the mean; RMSNormalization does not.
enum class Center { mean, none };

struct Standardized {
  Value value;
  Value mean;
  Value variance;
  Value inverse_deviation;
};

/// Standardizes over the axes from `axis` on, with statistics in the `stash` type. They keep the rank of `x`.
Standardized standardize(const Op& op, Value x, int64_t axis, double epsilon, Center center, DType stash = DType::f32) {
  require(is_float(x.dtype()) && is_float(stash), "cannot normalize {} in {}", name_of(x.dtype()), name_of(stash));
  const auto step = [&](std::string_view name, const std::vector<Value>& inputs) {
    return rounded_to(op.call(name, inputs), stash);
  };
  const Value flat = prim::reshape(x, joined(dims(x, 0, axis), {extent(x, axis)}));
  const Value rows = rounded_to(stash == DType::f64 ? cast(op, flat, stash) : flat, stash);
  const Value mean = rounded_to(reduce_last(op, "ReduceMean", rows), stash);
  const Value centered = center == Center::mean ? step("Sub", {rows, mean}) : rows;
  const Value variance = rounded_to(reduce_last(op, "ReduceMean", step("Mul", {centered, centered})), stash);
  const Value inverse = step("Reciprocal", {step("Sqrt", {step("Add", {variance, prim::scalar(rows, epsilon)})})});
  const Shape kept = joined(dims(x, 0, axis), Shape(x.rank() - axis, 1));
  return {prim::reshape(cast(op, step("Mul", {centered, inverse}), x.dtype()), x.shape()), prim::reshape(mean, kept),
          prim::reshape(variance, kept), prim::reshape(inverse, kept)};
}

Value scale_and_shift(const Op& op, Value x, Value scale, Value shift) {
  const Value scaled = scale ? op.call("Mul", {x, cast(op, fitting(scale, x.shape(), "the scale"), x.dtype())}) : x;
  return plus(op, scaled, shift ? cast(op, fitting(shift, x.shape(), "the bias"), x.dtype()) : shift);
}

/// In one pass. The scale and the shift may be absent, and otherwise have a value for each column.
Value normalize_rows(Value x, int64_t width, float epsilon, Center center, Value scale, Value shift) {
  return prim::compute({x, scale, shift}, {DType::f32, x.shape()},
                       [=](std::span<const Tensor> in, std::span<Tensor> out) {
                         const auto kernel = center == Center::mean ? kernels::layer_norm : kernels::rms_norm;
                         kernel(in[0].values<float>(), out[0].values<float>(), width,
                                {epsilon, in[1].values<float>(), in[2].values<float>()});
                       });
}

/// Standardizes, scales and shifts. `epsilon` is the default of the node's. There are statistics only if it wants them.
Standardized normalize(const Op& op, Value x, int64_t axis, float epsilon, Center center, Value scale, Value shift) {
  axis = resolve_axis(axis, x.rank());
  epsilon = op.node().get_float("epsilon", epsilon);
  const DType stash = type_attribute(op.node(), "stash_type", DType::f32);
  const bool plain = x.dtype() == DType::f32 && stash == DType::f32;
  Standardized result;
  if (!plain || op.wants_output(1) || op.wants_output(2)) result = standardize(op, x, axis, epsilon, center, stash);
  if (plain) {
    const auto take = [&](Value& factor) {
      const bool per_column = factor && factor.dtype() == DType::f32 && factor.shape() == dims(x, axis);
      return per_column ? std::exchange(factor, {}) : Value{};
    };
    const Value column_scale = take(scale);
    result.value = normalize_rows(x, extent(x, axis), epsilon, center, column_scale, scale ? Value{} : take(shift));
  }
  result.value = scale_and_shift(op, result.value, scale, shift);
  return result;
}

DType stashed_type(const Node& node, std::span<const DType> inputs, size_t output) {
  return output == 0 ? like_input<0>(node, inputs, output) : type_attribute(node, "stash_type", DType::f32);
}

Value as_stashed(const Op& op, Value statistic) {
  return !statistic || type_attribute(op.node(), "stash_type", DType::f32) == DType::f64 ? statistic
                                                                                         : prim::widen(statistic);
}

void layer_normalization(Op& op) {
  const Standardized result =
      normalize(op, op.input(0), op.node().get_int("axis", -1), 1e-5F, Center::mean, op.input(1), op.optional_input(2));
  op.set_output(result.value);
  op.set_output(1, as_stashed(op, result.mean));
  op.set_output(2, as_stashed(op, result.inverse_deviation));
}

/// The result has the type of the scale.
void rms_normalization(Op& op) {
  const Standardized result =
      normalize(op, op.input(0), op.node().get_int("axis", -1), 1e-5F, Center::none, op.input(1), {});
  op.set_output(cast(op, result.value, op.input(1).dtype()));
  op.set_output(1, as_stashed(op, result.inverse_deviation));
}

DType rms_type(const Node& node, std::span<const DType> inputs, size_t output) {
  return output == 0 ? like_input<1>(node, inputs, output) : stashed_type(node, inputs, output);
}

constexpr float kOnnxRuntimeEpsilon = 1e-12F;

template <Center center>
void skip_normalization(Op& op) {
  const Value x = float_input(op, 0);
  const Value bias = fitting(op.optional_input(center == Center::mean ? 4 : 3), x.shape(), "the bias");
  const Value sum = plus(op, x + fitting(op.input(1), x.shape(), "the skip"), bias);
  const Value shift = center == Center::mean ? op.optional_input(3) : Value{};
  const Standardized result = normalize(op, sum, -1, kOnnxRuntimeEpsilon, center, op.input(2), shift);
  op.set_output(result.value);
  op.set_output(1, center == Center::mean
                       ? result.mean
                       : prim::broadcast(prim::scalar(x, 0), with_sizes(x, x.rank() - 1, x.rank(), {1})));
  op.set_output(2, result.inverse_deviation);
  op.set_output(3, sum);
}

DType skip_type(const Node& node, std::span<const DType> inputs, size_t output) {
  return output == 1 || output == 2 ? DType::f32 : like_input<0>(node, inputs, output);
}

void embed_layer_normalization(Op& op) {
  const Value ids = with_rank(op.input(0), 2, "input_ids");
  const int64_t width = op.input(2).dim(-1);
  const auto table = [&](size_t index) {
    return with_shape(float_input(op, index), {op.input(index).dim(0), width}, "an embedding");
  };
  const Value position_ids = fitting(op.optional_input(8), ids.shape(), "position_ids");
  Value sum = prim::gather(table(2), ids, 0) +
              (position_ids ? prim::gather(table(3), position_ids, 0) : prim::slice(table(3), 0, 0, ids.dim(1)));
  if (const Value segments = with_shape(op.optional_input(1), ids.shape(), "segment_ids")) {
    sum = sum + prim::gather(table(4), segments, 0);
  }
  op.set_output(normalize(op, sum, -1, kOnnxRuntimeEpsilon, Center::mean, op.input(5), op.input(6)).value);
  const Value mask = with_shape(op.optional_input(7), ids.shape(), "the mask");
  const Value lengths =
      mask ? prim::reduce_rows(ReduceOp::sum, prim::binary(BinaryOp::equal, prim::widen(mask), prim::scalar(sum, 1)))
           : prim::broadcast(prim::scalar(sum, 0), {ids.dim(0)});
  op.set_output(1, prim::narrow(prim::reshape(lengths, {ids.dim(0)}), DType::i32));
  op.set_output(2, sum);
}

DType embed_type(const Node& node, std::span<const DType> inputs, size_t output) {
  return output == 1 ? DType::i32 : like_input<2>(node, inputs, output);
}

/// Input `index`, checked to hold a value for each index of axis 1 of `x`, and laid along that axis.
Value channel_input(const Op& op, size_t index, Value x) {
  const Value values = op.input(index);
  require(values.shape() == Shape{x.dim(1)}, "input {} must have shape [{}], not {}", index, x.dim(1),
          Listed{values.shape()});
  return along_axis(cast(op, values, x.dtype()), 1, x.rank());
}

void instance_normalization(Op& op) {
  const Value x = op.input(0);
  op.set_output(normalize(op, x, 2, 1e-5F, Center::mean, channel_input(op, 1, x), channel_input(op, 2, x)).value);
}

/// As [batch, groups, elements].
Value standardize_groups(const Op& op, Value x, int64_t groups) {
  require(x.dim(1) % groups == 0, "{} channels do not split into {} groups", x.dim(1), groups);
  return normalize(op, prim::reshape(x, {x.dim(0), groups, extent(x, 1) / groups}), 2, 1e-5F, Center::mean, {}, {})
      .value;
}

Value scale_channels(const Op& op, Value x) {
  return scale_and_shift(op, x, channel_input(op, 1, x), channel_input(op, 2, x));
}

/// Before opset 21 the scale and the bias have a value per group, not per channel.
void group_normalization(Op& op) {
  const Value x = op.input(0);
  const Value groups = standardize_groups(op, x, positive_attribute(op.node(), "num_groups"));
  op.set_output(
      prim::reshape(scale_channels(op, op.opset() < 21 ? groups : prim::reshape(groups, x.shape())), x.shape()));
}

void fused_group_norm(Op& op) {
  const bool channels_last = op.node().get_int("channels_last", 1) != 0;
  const Value given = with_rank(float_input(op, 0), 4, "the input");
  const Value x = channels_last ? permute(given, {0, 3, 1, 2}) : given;
  Value y =
      scale_channels(op, prim::reshape(standardize_groups(op, x, positive_attribute(op.node(), "groups")), x.shape()));
  if (op.node().get_int("activation", 0) != 1) {
    require_default(op.node(), "activation");
  } else {
    y = prim::unary(UnaryOp::silu, y);
  }
  op.set_output(channels_last ? permute(y, {0, 2, 3, 1}) : y);
}

void batch_normalization(Op& op) {
  require_default(op.node(), "spatial", 1);
  const Value x = op.input(0).rank() == 1 ? along_axis(op.input(0), 0, 2) : op.input(0);
  const float epsilon = op.node().get_float("epsilon", 1e-5F);
  Value mean = channel_input(op, 3, x);
  Value variance = channel_input(op, 4, x);
  if (op.node().get_int("training_mode", 0) != 0) {
    const Standardized batch = standardize(op, prim::swap_axes(x, 0, 1), 1, epsilon, Center::mean);
    const double momentum = op.node().get_float("momentum", 0.9F);
    const auto update = [&](size_t output, Value& running, Value current) {
      current = along_axis(current, 1, x.rank());
      const Value blend = plus(op, op.call("Mul", {running, prim::scalar(x, momentum)}),
                               op.call("Mul", {current, prim::scalar(x, 1 - momentum)}));
      op.set_output(output, cast(op, prim::reshape(blend, {x.dim(1)}), op.input(3).dtype()));
      running = current;
    };
    update(1, mean, batch.mean);
    update(2, variance, batch.variance);
  }
  const Value gain =
      op.call("Div", {channel_input(op, 1, x), op.call("Sqrt", {plus(op, variance, prim::scalar(x, epsilon))})});
  op.set_output(prim::reshape(scale_and_shift(op, op.call("Sub", {x, mean}), gain, channel_input(op, 2, x)),
                              op.input(0).shape()));
}

DType batch_type(const Node& node, std::span<const DType> inputs, size_t output) {
  return output == 0 ? like_input<0>(node, inputs, output) : like_input<3>(node, inputs, output);
}

void mean_variance_normalization(Op& op) {
  const Value x = op.input(0);
  const Value axes = int_vector(op, op.node().get_ints("axes", {0, 2, 3}));
  const Value centered = op.call("Sub", {x, op.call("ReduceMean", {x, axes})});
  const Value deviation = op.call("Sqrt", {op.call("ReduceMean", {op.call("Mul", {centered, centered}), axes})});
  op.set_output(
      op.call("Div", {centered, plus(op, deviation, prim::scalar(x, op.node().get_float("epsilon", 1e-9F)))}));
}

void lp_normalization(Op& op) {
  const Value x = op.input(0);
  const int64_t p = op.node().get_int("p", 2);
  require(p == 1 || p == 2, "attribute 'p' must be 1 or 2, not {}", p);
  const Value norm = op.call(p == 1 ? "ReduceL1" : "ReduceL2", {x, int_vector(op, {op.node().get_int("axis", -1)})});
  const Value zero = prim::scalar(x, 0);
  op.set_output(op.call("Where", {op.call("Equal", {norm, zero}), zero, op.call("Div", {x, norm})}));
}

const OpFamily kFamily{
    {"LayerNormalization", layer_normalization, stashed_type},
    {"RMSNormalization", rms_normalization, rms_type},
    {"SimplifiedLayerNormalization", rms_normalization, rms_type},
    {"InstanceNormalization", instance_normalization},
    {"GroupNormalization", group_normalization},
    {"BatchNormalization", batch_normalization, batch_type},
    {"MeanVarianceNormalization", mean_variance_normalization},
    {"LpNormalization", lp_normalization},
    {"com.microsoft::SkipLayerNormalization", skip_normalization<Center::mean>, skip_type},
    {"com.microsoft::SkipSimplifiedLayerNormalization", skip_normalization<Center::none>, skip_type},
    {"com.microsoft::EmbedLayerNormalization", embed_layer_normalization, embed_type},
    {"com.microsoft::GroupNorm", fused_group_norm},
};

}  // namespace
}  // namespace pdiff::nn
