#include <algorithm>
#include <cmath>

#include "runtime/graph/convert.h"
#include "runtime/passes/core/inference.h"
#include "runtime/passes/core/operators.h"
#include "runtime/passes/rules/rules.h"

namespace pdiff::passes {
namespace {

using Channels = std::vector<double>;

bool is_plain_constant(const Wire* wire) { return wire != nullptr && wire->constant && !wire->quantized; }

/// A float32 product with constant weights whose result has one reader.
struct Layer {
  Vertex* vertex;
  int64_t channel_axis;  // of the result, counted from its end
  int64_t weight_axis;
  int64_t channels;

  static std::optional<Layer> behind(Wire* wire) {
    Vertex* vertex = wire != nullptr && wire->has_one_use() ? wire->producer : nullptr;
    if (vertex == nullptr || !vertex->is_any({"Conv", "ConvTranspose", "Gemm", "MatMul"}) || wire->dtype != DType::f32)
      return std::nullopt;
    const Wire* weight = vertex->in(1);
    if (!is_plain_constant(weight) || weight->rank() < 2 ||
        (vertex->in(2) != nullptr && !is_plain_constant(vertex->in(2))))
      return std::nullopt;
    const Node& node = vertex->node;
    if ((node.is("ConvTranspose") && node.get_int("group", 1) != 1) || node.get_float("beta", 1) != 1)
      return std::nullopt;
    const bool first = node.is("Conv") || node.get_int("transB", 0) != 0;
    const int64_t weight_axis = first ? 0 : node.is("MatMul") ? weight->rank() - 1 : 1;
    return Layer{vertex, node.op.starts_with("Conv") ? 1 - weight->rank() : -1, weight_axis,
                 weight->dim(weight_axis).value()};
  }

  /// The constant's value for each channel, if it differs along no other axis.
  std::optional<Channels> per_channel(const Wire* wire, int64_t axis) const {
    if (!is_plain_constant(wire) || (wire->rank() > 0 && wire->rank() > vertex->out()->rank())) return std::nullopt;
    const int64_t count = element_count(wire->constant->type().shape);
    if (count != 1 && (count != channels || wire->rank() < -axis || wire->dim(axis) != channels)) return std::nullopt;
    Channels values = to_doubles(wire->constant->tensor());
    values.resize(channels, values.front());
    return values;
  }

  /// Makes the layer compute its result * scale + shift. Either may be empty.
  Outcome absorb(Network& network, Vertex& reader, const Channels& scale, const Channels& shift) const {
    const bool biased = vertex->in(2) != nullptr || !shift.empty();
    std::optional<Channels> bias = vertex->in(2) != nullptr ? per_channel(vertex->in(2), -1) : Channels(channels);
    Node node = vertex->node;
    if (biased && node.is("MatMul") && vertex->in(0)->rank() == 2 && weight_axis == 1 && node.opset >= 7)
      node.op = "Gemm";
    if (!bias || (biased && node.is("MatMul"))) return false;
    // Far from 1, a factor could take weights out of float32's range.
    const auto is_tame = [](double factor) {
      return factor == 0 || (std::abs(factor) > 0x1p-40 && std::abs(factor) < 0x1p40);
    };
    if (!std::ranges::all_of(scale, is_tame)) return false;
    if (!scale.empty() && !vertex->in(1)->has_one_use()) return "its weights are shared";
    std::vector<Wire*> inputs{vertex->in(0), scale.empty() ? vertex->in(1) : scaled_weights(network, scale)};
    for (int64_t i = 0; i < channels; ++i)
      (*bias)[i] = (*bias)[i] * (scale.empty() ? 1 : scale[i]) + (shift.empty() ? 0 : shift[i]);
    if (biased) {
      const Weight weight(Tensor::of_floats({channels}, {bias->begin(), bias->end()}));
      inputs.push_back(network.constant(weight, vertex->in(1)->name + "_bias"));
    }
    return network.succeed(*vertex, network.add(std::move(node), inputs), reader.out());
  }

  Wire* scaled_weights(Network& network, const Channels& scale) const {
    const Wire& old = *vertex->in(1);
    Shape shape(old.rank(), 1);
    shape[weight_axis] = channels;
    const auto compute = [weight = *old.constant, factors = Tensor::of_floats(shape, {scale.begin(), scale.end()})] {
      return evaluate_op("Mul", {weight.read_once(), factors});
    };
    Wire* scaled = network.constant(Weight(old.constant->type(), compute, nullptr), old.name + "_scaled");
    scaled->pending_steps = old.pending_steps + 1;
    return scaled;
  }
};

Outcome fold_scale_or_shift(Network& network, Vertex& vertex) {
  for (size_t side = 0; side < (vertex.is("Div") ? 1 : 2) && is_elementwise(vertex); ++side) {
    const auto layer = Layer::behind(vertex.in(side));
    auto values = layer ? layer->per_channel(vertex.in(1 - side), layer->channel_axis) : std::nullopt;
    if (!values || layer->vertex->in(1)->pending_steps > kMaxPendingSteps) continue;
    if (vertex.is("Add")) return layer->absorb(network, vertex, {}, *values);
    for (double& value : *values) value = vertex.is("Div") ? 1 / value : value;
    return layer->absorb(network, vertex, *values, {});
  }
  return false;
}

Outcome fold_batch_norm(Network& network, Vertex& norm) {
  const auto layer = Layer::behind(norm.in(0));
  if (!layer || norm.outputs.size() > 1 || norm.node.get_int("training_mode", 0) != 0 || norm.node.opset < 9)
    return false;
  if (norm.in(0)->rank() + layer->channel_axis != 1 || layer->vertex->in(1)->pending_steps > kMaxPendingSteps)
    return false;
  auto scale = layer->per_channel(norm.in(1), -1);
  auto shift = layer->per_channel(norm.in(2), -1);
  const auto mean = layer->per_channel(norm.in(3), -1);
  const auto variance = layer->per_channel(norm.in(4), -1);
  if (!scale || !shift || !mean || !variance) return false;
  for (int64_t i = 0; i < layer->channels; ++i) {
    (*scale)[i] /= std::sqrt((*variance)[i] + norm.node.get_float("epsilon", 1e-5F));
    (*shift)[i] -= (*mean)[i] * (*scale)[i];
  }
  return layer->absorb(network, norm, *scale, *shift);
}

/// Whether the tensor is cut or repeated from zeros.
bool is_zeros(const Wire* wire) {
  for (int step = 0; step < 8 && wire != nullptr && wire->producer != nullptr && moved_inputs(*wire->producer) == 1;
       ++step) {
    wire = wire->producer->in(0);
  }
  if (wire == nullptr || wire->quantized) return false;
  const Vertex* fill = wire->made_by("ConstantOfShape");
  if (fill == nullptr) return wire->is_all(0);
  const Weight* value = fill->node.find<Weight>("value");
  return value == nullptr || to_doubles(value->tensor()) == std::vector<double>{0};
}

Outcome drop_zero_state(Network& network, Vertex& recurrent) {
  std::vector<Wire*> inputs = recurrent.inputs;
  for (const size_t state : {5, 6}) {
    if (is_zeros(recurrent.in(state))) inputs[state] = nullptr;
  }
  if (inputs == recurrent.inputs) return false;
  network.set_inputs(recurrent, inputs);
  return true;
}

}  // namespace

std::vector<Rule> weight_rules() {
  return {{"scale-into-weights", {"Mul", "Div"}, fold_scale_or_shift},
          {"shift-into-bias", {"Add"}, fold_scale_or_shift},
          {"batchnorm-into-weights", {"BatchNormalization"}, fold_batch_norm},
          {"zero-state", {"LSTM", "GRU", "RNN"}, drop_zero_state}};
}

}  // namespace pdiff::passes
