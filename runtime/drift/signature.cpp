#include "runtime/drift/signature.h"

#include <bit>
#include <functional>
#include <type_traits>

#include "kernels/statistics.h"
#include "runtime/graph/convert.h"

namespace pdiff {
namespace {

Signature hash_value(int64_t value) { return static_cast<Signature>(value); }
Signature hash_value(float value) { return std::bit_cast<uint32_t>(value); }
Signature hash_value(double value) { return std::bit_cast<uint64_t>(value); }
Signature hash_value(const std::string& value) { return signature_of(value); }
Signature hash_value(const Weight& value) { return signature_of(value); }

Signature hash_value(const Subgraph& graph) {
  Signature signature = 0;
  for (const Node& node : graph->nodes) signature = combine(signature, signature_of(node));
  return signature;
}

template <class T>
Signature hash_value(const std::vector<T>& values) {
  Signature signature = values.size();
  for (const T& value : values) signature = combine(signature, hash_value(value));
  return signature;
}

std::vector<double> sample_of(const Weight& weight) {
  constexpr int64_t kRun = 1024;
  constexpr int64_t kRuns = 4;
  const Tensor& tensor = weight.tensor();
  if (tensor.size() <= kRun * kRuns) return to_doubles(tensor);
  std::vector<double> sample;
  for (int64_t run = 0; run < kRuns; ++run) {
    const std::vector<double> values = to_doubles(tensor.view({kRun}, (tensor.size() - kRun) * run / (kRuns - 1)));
    sample.insert(sample.end(), values.begin(), values.end());
  }
  return sample;
}

}  // namespace

Signature combine(Signature a, Signature b) {
  // Odd multipliers and shifts lose no bits, and the order of the operands matters.
  Signature mixed = (a ^ a >> 31) * 0x9e3779b97f4a7c15 + b + 1;
  mixed = (mixed ^ mixed >> 29) * 0xd1342543de82ef95;
  return mixed ^ mixed >> 32;
}

Signature signature_of(std::string_view text) { return std::hash<std::string_view>{}(text); }

Signature signature_of(const Weight& weight) {
  return combine(hash_value(weight.type().shape), hash_value(sample_of(weight)));
}

bool equal_but_for_rounding(const Weight& a, const Weight& b) {
  constexpr double kLeastDecibels = 45;  // bf16 leaves about 55
  return a.type().shape == b.type().shape && is_float(a.type().dtype) && is_float(b.type().dtype) &&
         kernels::measure_drift(sample_of(a), sample_of(b)).sqnr_db() >= kLeastDecibels;
}

Signature signature_of(const Node& node) {
  if (node.is("Constant") && node.has("value")) return signature_of(node.get<Weight>("value"));
  Signature attributes = 0;  // a sum, so that their order does not matter
  for (const Attribute& attribute : node.attributes) {
    const Signature value = std::visit([](const auto& held) { return hash_value(held); }, attribute.value);
    attributes += combine(signature_of(attribute.name), value);
  }
  return combine(signature_of(node.op), attributes);
}

bool passes_values_on(const Node& node) {
  if (node.inputs.empty() || node.outputs.size() != 1) return false;
  if (node.is("Cast")) return is_float(dtype_from_onnx(node.get_int("to", 1)));
  return node.is("Identity") || node.is("CastLike") || node.op.ends_with("QuantizeLinear") ||
         node.op.ends_with("DequantizeLinear");
}

}  // namespace pdiff
