#include "tests/runtime/random_graph.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "kernels/random.h"
#include "runtime/graph/convert.h"

namespace pdiff {
namespace {

using Ints = std::vector<int64_t>;

struct Named {
  std::string name;
  Shape shape;
};

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  RandomCase generate() {
    const bool large = chance(4);  // enough for several tiles, parts and threads
    Shape shape{1 + below(3), 1 + below(3), large ? 90 + below(400) : 1 + below(20),
                pick<int64_t>({1, 2, 8, 17, 48, 130})};
    pool_.push_back(input(shape));
    for (int64_t steps = 4 + below(14); steps > 0; --steps) {
      Named made = step(chance(3) ? pool_[below(std::ssize(pool_))] : pool_.back());
      if (element_count(made.shape) < 1'500'000) pool_.push_back(std::move(made));
    }
    for (size_t i = 1; i < pool_.size(); ++i) {
      if (i + 1 == pool_.size() || chance(8)) graph().outputs.push_back({pool_[i].name});
    }
    return std::move(result_);
  }

 private:
  Graph& graph() { return result_.model.graph; }
  int64_t below(int64_t bound) { return random_.below(bound); }
  bool chance(int64_t one_in) { return below(one_in) == 0; }
  std::string fresh() { return "t" + std::to_string(names_++); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  Tensor noise(const Shape& shape, double scale = 1) {
    Tensor tensor(DType::f32, shape);
    for (float& value : tensor.values<float>()) value = static_cast<float>((random_.uniform() * 4 - 2) * scale);
    return tensor;
  }

  Named input(const Shape& shape) {
    graph().inputs.push_back({fresh(), DType::f32});
    result_.inputs.push_back(noise(shape));
    return {graph().inputs.back().name, shape};
  }

  std::string stored(Tensor tensor) {
    return graph().initializers.emplace(fresh(), Weight(std::move(tensor))).first->first;
  }
  std::string ints(const Ints& values) { return stored(Tensor::of_ints({std::ssize(values)}, values)); }
  std::string scalar(float value) { return stored(Tensor::of_floats({}, {value})); }

  std::string node(const std::string& op, std::vector<std::string> inputs, std::vector<Attribute> attributes = {}) {
    graph().nodes.push_back({.op = op,
                             .opset = 21,
                             .inputs = std::move(inputs),
                             .outputs = {fresh()},
                             .attributes = std::move(attributes)});
    return graph().nodes.back().outputs[0];
  }

  std::string cast(const std::string& x, DType to) { return node("Cast", {x}, {{"to", static_cast<int64_t>(to)}}); }

  /// Something that broadcasts to the shape.
  std::string operand(const Shape& shape) {
    for (const Named& other : pool_) {
      if (other.shape == shape && chance(2)) return other.name;
    }
    Shape smaller(shape.begin() + below(std::ssize(shape)), shape.end());
    for (int64_t& size : smaller) size = chance(3) ? 1 : size;
    return chance(2) ? input(smaller).name : stored(noise(smaller));
  }

  std::string weight(int64_t k, int64_t n) {
    const bool transposed = chance(2);
    const Tensor values = noise(transposed ? Shape{n, k} : Shape{k, n}, 0.2);
    std::string name;
    if (chance(3)) {
      name = cast(stored(convert(values, DType::bf16)), DType::f32);
    } else if (chance(2)) {
      name =
          node("DequantizeLinear", {stored(convert(noise(values.shape(), 60), DType::i8)), stored(noise({n}, 0.004))},
               {{"axis", int64_t{transposed ? 0 : 1}}});
    } else {
      name = stored(values);
    }
    return transposed ? node("Transpose", {name}) : name;
  }

  /// Mostly with the parameters of the pair before, as quantizers write them around an operator that only moves values.
  std::string quantized(const std::string& x) {
    if (scale_.empty() || chance(3)) scale_ = scalar(pick({0.03F, 0.03F, 0.0071F}));
    if (zero_.empty() || chance(3)) {
      zero_ = stored(convert(Tensor::of_ints({}, {below(100)}), pick({DType::u8, DType::i8, DType::u16})));
    }
    return node("DequantizeLinear", {node("QuantizeLinear", {x, scale_, zero_}), scale_, zero_});
  }

  Named requantize(Named x) {
    x.name = quantized(x.name);
    for (int64_t moves = 1 + below(2); moves > 0; --moves) {
      x = move_elements(x);
      x.name = quantized(x.name);
    }
    return x;
  }

  Named convolve(Named x) {
    const int64_t channels = x.shape[1];
    const bool depthwise = chance(2);
    const int64_t filters = depthwise ? channels : element_count(x.shape) > 2000 ? 7 : 1000;
    const Tensor weights = noise({filters, depthwise ? 1 : channels, 3, 3}, pick({0.2, 1e-7}));
    const std::string y = node("Conv", {x.name, stored(weights), stored(noise({filters}))},
                               {{"group", depthwise ? channels : 1}, {"pads", Ints{1, 1, 1, 1}}});
    x.shape[1] = filters;
    return {chance(2) ? node("Clip", {y, scalar(0), scalar(0.7F)}) : y, x.shape};
  }

  Named linear(Named x) {
    const int64_t n = pick<int64_t>({1, 5, 64, 200});
    std::string y = node("MatMul", {chance(3) ? quantized(x.name) : x.name, weight(x.shape.back(), n)});
    x.shape.back() = n;
    return {chance(2) ? node("Add", {y, stored(noise({n}))}) : y, x.shape};
  }

  Named normalize(const Named& x) {
    const std::string axes = ints({-1});
    const std::string centred = chance(2) ? x.name : node("Sub", {x.name, node("ReduceMean", {x.name, axes})});
    Shape per_row = x.shape;
    per_row.back() = 1;
    std::string variance = node("ReduceMean", {node("Pow", {centred, scalar(2)}), axes});
    variance = node("Add", {variance, chance(3) ? node("Abs", {operand(per_row)}) : scalar(1e-5F)});
    if (chance(4)) pool_.push_back({variance, per_row});
    return {node("Mul", {node("Div", {centred, node("Sqrt", {variance})}), operand(x.shape)}), x.shape};
  }

  Named attention(const Named& q) {
    Shape keys = q.shape;
    keys[2] = chance(2) ? keys[2] : 1 + below(70);
    if (chance(3)) keys[1] = 1;
    Shape scores = q.shape;
    scores[3] = keys[2];
    if (element_count(scores) > 1'500'000) return normalize(q);
    const auto keys_or_values = [&] { return chance(4) ? stored(noise(keys)) : input(keys).name; };
    std::string k = node("Transpose", {keys_or_values()}, {{"perm", Ints{0, 1, 3, 2}}});
    const bool exact = chance(4);
    std::string s = node("MatMul", {exact ? quantized(q.name) : q.name, exact ? quantized(k) : k});
    if (chance(2)) s = node("Mul", {s, scalar(0.25F)});
    if (chance(2)) s = node("Add", {s, operand(scores)});
    if (chance(3)) s = node("Where", {node("Less", {operand(scores), scalar(1)}), s, scalar(-30)});
    s = node("Softmax", {s});
    if (chance(6)) pool_.push_back({s, scores});
    const std::string v = keys_or_values();
    return {node("MatMul", {exact ? quantized(s) : s, exact ? quantized(v) : v}), q.shape};
  }

  Named move_elements(Named x) {
    const int64_t axis = below(4);
    const int64_t other = below(4);
    Shape& shape = x.shape;
    switch (below(5)) {
      case 0: {
        Ints permutation{0, 1, 2, 3};
        std::swap(permutation[axis], permutation[other]);
        std::swap(shape[axis], shape[other]);
        return {node("Transpose", {x.name}, {{"perm", permutation}}), shape};
      }
      case 1: std::swap(shape[axis], shape[other]); return {node("Reshape", {x.name, ints(shape)}), shape};
      case 2: {
        const int64_t start = below(shape[axis]);
        const int64_t step = pick<int64_t>({1, 1, 2, -1});
        shape[axis] = step > 0 ? (shape[axis] - start + step - 1) / step : start + 1;
        return {node("Slice", {x.name, ints({start}), ints({step * 100000}), ints({axis}), ints({step})}), shape};
      }
      case 3: shape[axis] *= 2; return {node("Concat", {x.name, node("Neg", {x.name})}, {{"axis", axis}}), shape};
      default: {
        Ints rows(shape[2]);
        for (int64_t& row : rows) row = below(300);
        const std::string table = cast(stored(convert(noise({300, shape[3]}), DType::f16)), DType::f32);
        return {node("Add", {x.name, node("Gather", {table, ints(rows)})}), shape};
      }
    }
  }

  /// The shape passes through a computed value, so planning has to stop here.
  Named computed_reshape(const Named& x) {
    const std::string total =
        node("ReduceMax", {node("Less", {x.name, scalar(-INFINITY)})}, {{"keepdims", int64_t{0}}});
    return {node("Reshape", {x.name, node("Add", {ints(x.shape), cast(total, DType::i64)})}), x.shape};
  }

  Named step(const Named x) {  // NOLINT(performance-unnecessary-value-param): the pool may grow
    switch (below(17)) {
      case 0:
      case 1: return {node(pick({"Neg", "Abs", "Sigmoid", "Tanh", "Relu", "Erf", "Sin", "Cos"}), {x.name}), x.shape};
      case 2:
      case 3: return {node(pick({"Add", "Sub", "Mul", "Max"}), {x.name, operand(x.shape)}), x.shape};
      case 4:
      case 5: return linear(x);
      case 6: return normalize(x);
      case 7: return attention(x);
      case 8: return {node("Softmax", {x.name}, {{"axis", below(4)}}), x.shape};
      case 9:
        return {chance(2) ? quantized(x.name)
                          : cast(cast(x.name, pick({DType::bf16, DType::f16, DType::f8e4m3})), DType::f32),
                x.shape};
      case 10:
        return chance(3) ? computed_reshape(x) : Named{node("Mul", {x.name, node("Sigmoid", {x.name})}), x.shape};
      case 11: return requantize(x);
      case 12: return x.shape[1] <= 20 ? convolve(x) : linear(x);
      default: return move_elements(x);
    }
  }

  kernels::Random random_;
  RandomCase result_;
  std::vector<Named> pool_;
  std::string scale_;
  std::string zero_;
  int names_ = 0;
};

}  // namespace

RandomCase random_case(uint64_t seed) { return Generator(seed).generate(); }

}  // namespace pdiff
