#include "runtime/precision/quantize_nodes.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "kernels/format.h"
#include "runtime/graph/convert.h"

namespace pdiff {
namespace {

constexpr int kPerAxisOpset = 13;

/// The oldest that has all the nodes of the format.
int opset_for(const NumberFormat& format) {
  if (format.scaling == NumberFormat::Scaling::mx) return 24;
  if (format.element == DType::f4e2m1) return 23;
  if (format.bits() != 8) return 21;
  return is_float(format.element) ? 19 : kPerAxisOpset;
}

}  // namespace

QuantizeNodes::QuantizeNodes(GraphBuilder& builder, NumberFormat format, std::string input, std::string output)
    : builder_(builder),
      format_(format),
      input_(std::move(input)),
      output_(std::move(output)),
      codes_(builder.new_name(output_ + "~codes")),
      opset_(opset_for(format)) {}

std::string QuantizeNodes::add(const std::string& op, std::vector<std::string> inputs,
                               std::vector<Attribute> attributes) {
  return builder_.node(op, opset_, std::move(inputs), builder_.new_name(output_ + "~" + op), std::move(attributes));
}

std::string QuantizeNodes::ints(const Shape& values) {
  return builder_.constant(output_ + "~sizes", Weight(Tensor::of_ints({std::ssize(values)}, values)));
}

std::string QuantizeNodes::number(double value, DType type) {
  return builder_.constant(output_ + "~number",
                           Weight(convert(Tensor::of_floats({}, {static_cast<float>(value)}), type)));
}

void QuantizeNodes::add_pair(const std::string& scale, const std::string& zero_point,
                             std::vector<Attribute> attributes) {
  std::vector<std::string> inputs{codes_, scale};
  if (!zero_point.empty()) inputs.push_back(zero_point);
  builder_.node("QuantizeLinear", opset_, inputs, codes_, attributes);
  Node& quantize = builder_.graph.nodes.back();
  quantize.inputs[0] = input_;
  if (zero_point.empty()) quantize.set("output_dtype", static_cast<int64_t>(format_.element));
  builder_.node("DequantizeLinear", opset_, std::move(inputs), output_, std::move(attributes));
}

void QuantizeNodes::with_known_scales(const std::vector<Scaling>& scalings, std::optional<int64_t> axis) {
  const Shape shape = axis ? Shape{std::ssize(scalings)} : Shape{};
  std::vector<float> scales;
  std::vector<float> zero_points;
  for (const Scaling& scaling : scalings) {
    scales.push_back(scaling.scale);
    zero_points.push_back(static_cast<float>(scaling.zero_point));
  }
  std::vector<Attribute> attributes;
  if (axis) attributes.push_back({"axis", *axis});
  add_pair(builder_.constant(output_ + "~scale", Weight(Tensor::of_floats(shape, scales))),
           builder_.constant(output_ + "~zero_point",
                             Weight(convert(Tensor::of_floats(shape, zero_points), format_.element))),
           attributes);
}

/// The input with `axis` as two, the second of size `block`.
std::string QuantizeNodes::split_into_blocks(int64_t axis, int64_t block, std::optional<int64_t> length) {
  const auto size_along_axis = [&](const std::string& x) { return add("Gather", {add("Shape", {x}), ints({axis})}); };
  std::string padded = input_;
  if (!length || *length % block != 0) {
    const std::string missing = add("Mod", {add("Neg", {size_along_axis(input_)}), ints({block})});
    padded = add("Pad", {input_, add("Concat", {ints({0}), missing}, {{"axis", int64_t{0}}}), "", ints({axis})});
  }
  std::vector<std::string> sizes{add("Shape", {input_}, {{"end", axis}}),
                                 add("Div", {size_along_axis(padded), ints({block})}), ints({block})};
  if (axis != -1) sizes.push_back(add("Shape", {input_}, {{"start", axis + 1}}));
  return add("Reshape", {padded, add("Concat", sizes, {{"axis", int64_t{0}}})}, {{"allowzero", int64_t{1}}});
}

void QuantizeNodes::with_block_scales(int64_t axis, int64_t block, std::optional<int64_t> length, const Scheme& scheme,
                                      float tensor_scale) {
  constexpr int kBlockOpset = 21;
  opset_ = std::max(opset_, kBlockOpset);
  const std::string blocks = split_into_blocks(axis, block, length);
  const auto reduce = [&](const std::string& op, const std::string& x) {
    return add(op, {x, ints({axis < 0 ? axis : axis + 1})}, {{"keepdims", int64_t{0}}});
  };
  const auto step_for = [&](const std::string& width, double least) {
    return add("Max", {add("Div", {width, number(steps_of(format_, scheme))}), number(least)});
  };
  const auto to = [](DType type) { return Attribute{"to", static_cast<int64_t>(type)}; };
  std::string scale;
  std::string zero_point;
  if (!format_.symmetric) {
    const std::string low = add("Min", {reduce("ReduceMin", blocks), number(0)});
    scale = step_for(add("Sub", {add("Max", {reduce("ReduceMax", blocks), number(0)}), low}), FLT_MIN);
    const std::string zero =
        add("Sub", {number(range_of(format_.element).value_or(kernels::kU8).min), add("Div", {low, scale})});
    zero_point = add("QuantizeLinear", {zero, number(1), number(0, format_.element)});
    return add_pair(scale, zero_point, {{"axis", axis}, {"block_size", block}});
  }
  const std::string largest = reduce("ReduceMax", add("Abs", {blocks}));
  if (format_.scaling == NumberFormat::Scaling::mx) {
    const std::string shifted = add("Mul", {largest, number(std::ldexp(1, -std::ilogb(steps_of(format_, scheme))))});
    scale = add("Cast", {add("Cast", {shifted}, {to(DType::f8e8m0), {"round_mode", std::string("down")}})},
                {to(DType::f32)});
  } else if (format_.scaling == NumberFormat::Scaling::nv) {
    const std::string outer = number(tensor_scale);
    const std::string wanted = step_for(largest, tensor_scale * kernels::kFp8E4M3.min_subnormal());
    scale = add("DequantizeLinear", {add("QuantizeLinear", {wanted, outer, number(0, DType::f8e4m3)}), outer});
  } else {
    scale = step_for(largest, FLT_MIN);
  }
  if (middle_code(format_) != 0) {
    const std::string middle = add("Expand", {number(middle_code(format_)), add("Shape", {scale})});
    zero_point = add("QuantizeLinear", {middle, number(1), number(0, format_.element)});
  }
  add_pair(scale, zero_point, {{"axis", axis}, {"block_size", block}});
}

std::optional<std::string> add_integer_bias(GraphBuilder& builder, const std::string& name, const Tensor& bias,
                                            const std::vector<float>& scales) {
  const std::vector<double> values = to_doubles(bias);
  const bool per_channel = scales.size() != 1;
  Tensor codes(DType::i32, bias.shape());
  for (size_t i = 0; i < values.size(); ++i) {
    const double code = std::nearbyint(values[i] / scales[per_channel ? i : 0]);
    if (!(std::abs(code) <= INT32_MAX)) return std::nullopt;
    codes.values<int32_t>()[i] = static_cast<int32_t>(code);
  }
  const std::string output = builder.new_name(name + "~int32");
  const Tensor steps = Tensor::of_floats(per_channel ? Shape{std::ssize(scales)} : Shape{}, scales);
  return builder.node(
      "DequantizeLinear", kPerAxisOpset,
      {builder.constant(output + "~codes", Weight(codes)), builder.constant(output + "~scale", Weight(steps))}, output,
      {{"axis", bias.rank() > 1 ? bias.rank() - 1 : 0}});
}

}  // namespace pdiff
