#include "runtime/ops/nn/recurrence.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "kernels/rounding.h"
#include "kernels/scalar_math.h"
#include "kernels/tile.h"
#include "runtime/graph/convert.h"
#include "runtime/graph/error.h"

namespace pdiff::nn {
namespace {

using kernels::BinaryOp;
using kernels::UnaryOp;

/// It has either a kernel or a formula.
struct ActivationKind {
  std::string_view name;
  UnaryOp kernel{};
  double (*formula)(double x, double alpha, double beta) = nullptr;
  int parameters = 0;
  float alpha = 0;
  float beta = 0;
};

constexpr std::array<ActivationKind, 11> kActivations{{
    {"sigmoid", UnaryOp::sigmoid},
    {"tanh", UnaryOp::tanh},
    {"relu", UnaryOp::relu},
    {"softplus", UnaryOp::softplus},
    {"softsign", {}, [](double x, double, double) { return x / (1 + std::abs(x)); }},
    {"affine", {}, [](double x, double a, double b) { return a * x + b; }, 2, 1},
    {"leakyrelu", {}, [](double x, double a, double) { return x < 0 ? a * x : x; }, 1, 0.01F},
    {"thresholdedrelu", {}, [](double x, double a, double) { return x <= a ? 0 : x; }, 1, 1},
    {"scaledtanh", {}, [](double x, double a, double b) { return a * kernels::scalar::tanh(b * x); }, 2, 1, 1},
    {"hardsigmoid", {}, [](double x, double a, double b) { return std::clamp(a * x + b, 0.0, 1.0); }, 2, 0.2F, 0.5F},
    {"elu", {}, [](double x, double a, double) { return x < 0 ? a * kernels::scalar::expm1(x) : x; }, 1, 1},
}};

class Stepper {
 public:
  Stepper(const Recurrence& recurrence, std::span<const Tensor> inputs)
      : layer_(recurrence),
        inputs_(inputs),
        batch_(inputs[Recurrence::kHidden].shape()[0]),
        size_(inputs[Recurrence::kHidden].shape()[1]),
        width_(gate_count(recurrence.cell) * size_),
        products_(batch_ * width_),
        gates_(width_),
        operand_(batch_ * size_) {}

  /// Advances each row of the states whose projected input is not null.
  void step(const std::vector<const float*>& projected, float* hidden, float* cell) {
    const bool two_products = layer_.cell == Cell::gru && !layer_.resets_after_product;
    multiply(hidden, 0, two_products ? 2 * size_ : width_);
    for (int64_t row = 0; row < batch_; ++row) {
      if (projected[row] == nullptr) continue;
      const float* product = products_.data() + row * (two_products ? 2 * size_ : width_);
      combine(BinaryOp::add, projected[row], product, gates_.data(), layer_.cell == Cell::gru ? 2 * size_ : width_);
      float* h = hidden + row * size_;
      if (layer_.cell == Cell::lstm) {
        step_lstm(h, cell + row * size_);
      } else if (layer_.cell == Cell::plain) {
        std::copy_n(activate_gate(0, 0), size_, h);
      } else {
        // A GRU has no cell state, so its update gate waits there.
        std::copy_n(activate_gate(0, 0), size_, cell + row * size_);
        if (!two_products) combine(BinaryOp::add, product + 2 * size_, input(Recurrence::kResetBias), gate(2), size_);
        combine(BinaryOp::mul, activate_gate(1, 0), two_products ? h : gate(2), operand_.data() + row * size_, size_);
      }
    }
    if (layer_.cell != Cell::gru) return;
    if (two_products) multiply(operand_.data(), 2 * size_, size_);
    for (int64_t row = 0; row < batch_; ++row) {
      if (projected[row] == nullptr) continue;
      combine(BinaryOp::add, projected[row] + 2 * size_, (two_products ? products_ : operand_).data() + row * size_,
              gate(2), size_);
      const float* candidate = activate_gate(2, 1);
      const float* update = cell + row * size_;
      float* h = hidden + row * size_;
      for (int64_t i = 0; i < size_; ++i) h[i] = (1 - update[i]) * candidate[i] + update[i] * h[i];
    }
  }

 private:
  const float* input(Recurrence::Input which) const { return inputs_[which].values<float>().data(); }
  float* gate(int64_t index) { return gates_.data() + index * size_; }

  static void combine(BinaryOp op, const float* a, const float* b, float* y, int64_t count) {
    kernels::binary_tile(op, {a}, {b}, {y}, {1, count});
  }

  /// Multiplies by `columns` of the weights, from `first` on.
  void multiply(const float* state, int64_t first, int64_t columns) {
    const kernels::ConstMatrix weights{input(Recurrence::kWeights) + first, width_};
    const kernels::GemmOptions options{.summation = layer_.summation};
    if (!inputs_[Recurrence::kWeightScale].defined()) {
      return kernels::gemm(batch_, columns, size_, {state, size_}, weights, products_.data(), options);
    }
    const float scale = quantize_state(state);
    kernels::gemm(batch_, columns, size_, {operand_.data(), size_}, weights, products_.data(), options);
    const float* weight_scales = input(Recurrence::kWeightScale) + first;
    for (int64_t row = 0; row < batch_; ++row) {
      for (int64_t i = 0; i < columns; ++i) products_[row * columns + i] *= scale * weight_scales[i];
    }
  }

  /// DynamicQuantizeLinear into `operand_`, less the zero point. Returns the scale.
  float quantize_state(const float* state) {
    const auto [least, most] = std::ranges::minmax(std::span(state, operand_.size()));
    const float low = std::min(least, 0.0F);
    const float high = std::max(most, 0.0F);
    const float scale = high == low ? 1 : (high - low) / UINT8_MAX;
    const auto zero_point =
        static_cast<int32_t>(kernels::round_value(-low / scale, kernels::Rounding::to(kernels::kU8)));
    kernels::binary_tile(BinaryOp::div, {state}, {&scale, 0, 0}, {operand_.data()}, {1, std::ssize(operand_)});
    kernels::round_values(operand_, operand_,
                          kernels::Rounding::to(kernels::IntegerRange{-zero_point, UINT8_MAX - zero_point}));
    return scale;
  }

  void activate(float* x, size_t which) const {
    const Activation& activation = layer_.activations[which];
    const ActivationKind& kind = kActivations[activation.kind];
    if (kind.formula == nullptr) return kernels::unary_tile(kind.kernel, {x}, {x}, {1, size_});
    for (float& value : std::span(x, size_))
      value = static_cast<float>(kind.formula(value, activation.alpha, activation.beta));
  }

  float* activate_gate(int64_t index, size_t activation) {
    if (layer_.clip > 0) {
      for (float& value : std::span(gate(index), size_)) value = std::clamp(value, -layer_.clip, layer_.clip);
    }
    activate(gate(index), activation);
    return gate(index);
  }

  void step_lstm(float* hidden, float* cell) {
    enum Gate { kInput, kOutput, kForget, kCandidate };
    const auto open = [&](Gate index) {
      if (inputs_[Recurrence::kPeepholes].defined()) {
        for (int64_t i = 0; i < size_; ++i)
          gate(index)[i] += input(Recurrence::kPeepholes)[index * size_ + i] * cell[i];
      }
      return activate_gate(index, 0);
    };
    float* let_in = open(kInput);
    float* keep = open(kForget);
    if (layer_.couples_forget) std::transform(let_in, let_in + size_, keep, [](float x) { return 1 - x; });
    combine(BinaryOp::mul, keep, cell, cell, size_);
    combine(BinaryOp::mul, let_in, activate_gate(kCandidate, 1), let_in, size_);
    combine(BinaryOp::add, cell, let_in, cell, size_);
    std::copy_n(cell, size_, hidden);
    activate(hidden, 2);
    combine(BinaryOp::mul, open(kOutput), hidden, hidden, size_);
  }

  const Recurrence& layer_;
  std::span<const Tensor> inputs_;
  int64_t batch_;
  int64_t size_;
  int64_t width_;
  std::vector<float> products_;
  std::vector<float> gates_;
  std::vector<float> operand_;
};

}  // namespace

std::vector<Activation> activations_of(const Node& node, Cell cell, int64_t directions) {
  std::vector<std::string> names;
  for (int64_t i = 0; i < directions; ++i) {
    if (cell != Cell::plain) names.emplace_back("sigmoid");
    names.resize(names.size() + (cell == Cell::lstm ? 2 : 1), "tanh");
  }
  if (const auto* given = node.find<std::vector<std::string>>("activations")) {
    // RNN's default lists two even for one direction, and some exporters write it out.
    require(given->size() == names.size() || (cell == Cell::plain && given->size() == 2),
            "it needs {} activations, not {}", names.size(), given->size());
    std::copy_n(given->begin(), names.size(), names.begin());
  }
  // Only the activations that have a parameter use one up.
  const auto take = [&](std::string_view list, size_t& used, float fallback) {
    const auto* values = node.find<std::vector<float>>(list);
    return values != nullptr && used < values->size() ? (*values)[used++] : fallback;
  };
  size_t alphas = 0;
  size_t betas = 0;
  std::vector<Activation> activations;
  for (std::string& name : names) {
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    const auto* kind = std::ranges::find(kActivations, name, &ActivationKind::name);
    require(kind != kActivations.end(), "activation '{}' is not supported", name);
    activations.push_back({static_cast<size_t>(kind - kActivations.begin()),
                           kind->parameters > 0 ? take("activation_alpha", alphas, kind->alpha) : 0,
                           kind->parameters > 1 ? take("activation_beta", betas, kind->beta) : 0});
  }
  return activations;
}

void run_recurrence(const Recurrence& recurrence, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const Tensor& all_projected = inputs[Recurrence::kProjected];
  const int64_t steps = all_projected.shape()[0];
  const int64_t batch = all_projected.shape()[1];
  const int64_t size = outputs[1].shape()[1];
  const Shape lengths =
      inputs[Recurrence::kLengths].defined() ? to_ints(inputs[Recurrence::kLengths]) : Shape(batch, steps);
  for (const int64_t length : lengths)
    require(length >= 0 && length <= steps, "a sequence of {} steps cannot have length {}", steps, length);

  float* hidden = outputs[1].values<float>().data();
  float* cell = outputs[2].values<float>().data();
  std::ranges::fill(outputs[0].values<float>(), 0.0F);
  std::ranges::copy(inputs[Recurrence::kHidden].values<float>(), hidden);
  std::ranges::copy(inputs[Recurrence::kCellState].values<float>(), cell);
  Stepper stepper(recurrence, inputs);
  std::vector<const float*> projected(batch);
  for (int64_t step = 0; step < steps; ++step) {
    const auto token = [&](int64_t row) { return (recurrence.reverse ? lengths[row] - 1 - step : step) * batch + row; };
    for (int64_t row = 0; row < batch; ++row) {
      projected[row] =
          step < lengths[row] ? &all_projected.values<float>()[token(row) * all_projected.shape()[2]] : nullptr;
    }
    stepper.step(projected, hidden, cell);
    for (int64_t row = 0; row < batch; ++row) {
      if (step < lengths[row]) std::copy_n(hidden + row * size, size, &outputs[0].values<float>()[token(row) * size]);
    }
  }
}

}  // namespace pdiff::nn
