// onnxruntime's operators on codes: each dequantizes, does what its float namesake does, and quantizes.

#include "runtime/ops/nn/support.h"
#include "runtime/ops/quantized/codes.h"

namespace pdiff::nn {
namespace {

/// The codes at `index`, with their scale and zero point behind them.
Value real_input(const Op& op, size_t index) { return dequantize(op.input(index), tensor_scaling(op, index + 1)); }

Value namesake(const Op& op, const std::vector<Value>& inputs) {
  constexpr std::string_view kPrefix = "QLinear";
  return op.call(op.node().op.substr(kPrefix.size()), inputs, op.node().attributes);
}

void set_codes(Op& op, Value y, size_t scale_index, size_t like) {
  op.set_output(quantize(y, tensor_scaling(op, scale_index), op.input(like).dtype()));
}

void unary(Op& op) { set_codes(op, namesake(op, {real_input(op, 0)}), 3, 0); }
void binary(Op& op) { set_codes(op, namesake(op, {real_input(op, 0), real_input(op, 3)}), 6, 0); }
void where(Op& op) { set_codes(op, namesake(op, {op.input(0), real_input(op, 1), real_input(op, 4)}), 7, 1); }

void softmax(Op& op) {
  const Node node{.op = "Softmax",
                  .opset = static_cast<int>(positive_attribute(op.node(), "opset")),
                  .outputs = {"y"},
                  .attributes = op.node().attributes};
  set_codes(op, op.call(node, {real_input(op, 0)})[0], 3, 0);
}

void pool(Op& op) {
  if (op.node().get_int("channels_last", 0) == 0) return unary(op);
  const Value x = with_rank(real_input(op, 0), 4, "an input with channels last");
  set_codes(op, permute(namesake(op, {permute(x, {0, 3, 1, 2})}), {0, 2, 3, 1}), 3, 0);
}

void concatenate(Op& op) {
  std::vector<Value> parts;
  for (size_t index = 2; index < op.input_count(); index += 3) parts.push_back(real_input(op, index));
  set_codes(op, namesake(op, parts), 0, 2);
}

const OpFamily kFamily{
    {"com.microsoft::QLinearAdd", binary},
    {"com.microsoft::QLinearMul", binary},
    {"com.microsoft::QLinearSigmoid", unary},
    {"com.microsoft::QLinearLeakyRelu", unary},
    {"com.microsoft::QLinearSoftmax", softmax},
    {"com.microsoft::QLinearWhere", where, like_input<1>},
    {"com.microsoft::QLinearAveragePool", pool},
    {"com.microsoft::QLinearGlobalAveragePool", pool},
    {"com.microsoft::QLinearConcat", concatenate, like_input<2>},
};

}  // namespace
}  // namespace pdiff::nn
