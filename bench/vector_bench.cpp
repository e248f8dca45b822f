// Buffers are reused, so a tile stays in L1 and a large tensor (8 MB) in the last-level cache, where it fits.

#include <benchmark/benchmark.h>

#include <functional>
#include <string>
#include <vector>

#include "bench/floats.h"
#include "kernels/activation.h"
#include "kernels/norm.h"
#include "kernels/random.h"
#include "kernels/rope.h"
#include "kernels/rounding.h"
#include "kernels/statistics.h"

namespace pdiff::kernels {
namespace {

constexpr Extent kLarge{1356, 1536};
constexpr Extent kSmall{8, 192};

Floats noise(int seed) {
  Random random(seed);
  Floats values(kLarge.rows * kLarge.cols);
  for (float& value : values) value = static_cast<float>(random.normal());
  return values;
}

struct Operands {
  Extent extent;
  std::span<float> x, other, y;
  std::vector<uint16_t> codes;
  LossCounts losses;

  ConstMatrix x_tile() const { return {x.data(), extent.cols}; }
  Matrix y_tile() const { return {y.data(), extent.cols}; }
};

void add(const std::string& name, std::initializer_list<Extent> extents, const std::function<void(Operands&)>& kernel) {
  for (const Extent extent : extents) {
    const auto run = [=](benchmark::State& state) {
      static const Floats x = noise(1), other = noise(2), y = noise(3);
      const int64_t count = extent.rows * extent.cols;
      Operands operands{extent, x.first(count), other.first(count), y.first(count), std::vector<uint16_t>(count)};
      while (state.KeepRunning()) kernel(operands);
      state.SetItemsProcessed(state.iterations() * count);
    };
    const std::string size = "/" + std::to_string(extent.rows) + "x" + std::to_string(extent.cols);
    benchmark::RegisterBenchmark((name + size).c_str(), run)->UseRealTime()->Unit(benchmark::kMicrosecond);
  }
}

void add_roundings() {
  static constexpr float kScale[] = {0.013F};
  for (const FloatFormat& format : {kBf16, kFp16, kFp8E4M3}) {
    const std::string name(format.name);
    add("round/" + name, {kLarge, kSmall},
        [=](Operands& o) { round_values(o.x, o.y, Rounding::to(format), &o.losses); });
    add("round/" + name + "_uncounted", {kLarge}, [=](Operands& o) { round_values(o.x, o.y, Rounding::to(format)); });
    add("round_tile/" + name, {kSmall},
        [=](Operands& o) { round_tile(Rounding::to(format), o.x_tile(), o.y_tile(), o.extent, &o.losses); });
    add("encode/" + name, {kLarge, kSmall}, [=](Operands& o) { encode(o.x, o.codes, format); });
    add("decode/" + name, {kLarge, kSmall}, [=](Operands& o) { decode(o.codes, o.y, format); });
  }
  add("qdq/u16", {kLarge, kSmall},
      [](Operands& o) { quantize_dequantize(o.x, o.y, {Rounding::to(kU16), kScale}, &o.losses); });
  add("qdq/u16_uncounted", {kLarge, kSmall},
      [](Operands& o) { quantize_dequantize(o.x, o.y, {Rounding::to(kU16), kScale}); });
  add("qdq/fp8", {kLarge, kSmall},
      [](Operands& o) { quantize_dequantize(o.x, o.y, {Rounding::to(kFp8E4M3, true), kScale}, &o.losses); });
  add("qdq/s8_per_column", {kLarge, kSmall},
      [](Operands& o) { quantize_dequantize(o.x, o.y, {Rounding::to(kS8), o.other.first(o.extent.cols)}, &o.losses); });
}

void add_rows() {
  add("rms_norm", {kLarge, kSmall, {32544, 64}},
      [](Operands& o) { rms_norm(o.x, o.y, o.extent.cols, {.scale = o.other.first(o.extent.cols)}); });
  add("layer_norm", {kLarge, kSmall}, [](Operands& o) {
    layer_norm(o.x, o.y, o.extent.cols, {.scale = o.other.first(o.extent.cols), .shift = o.other.last(o.extent.cols)});
  });
  for (const bool interleaved : {false, true}) {
    add(interleaved ? "rope/interleaved" : "rope/halves", {kLarge, kSmall}, [=](Operands& o) {
      const int64_t tokens = o.extent.rows;
      rotate(o.x, o.y,
             {o.extent.cols / 64, tokens, 64, 32, interleaved, false, o.other.first(tokens * 16),
              o.other.last(tokens * 16)});
    });
  }
  add("softmax", {kLarge, {1, 1356}, {64, 24}}, [](Operands& o) { softmax(o.x, o.y, o.extent.cols); });
  add("sum", {kSmall, {24, 64}}, [](Operands& o) { reduce_tile(ReduceOp::sum, o.x_tile(), o.y.data(), o.extent); });
  add("max", {kSmall}, [](Operands& o) { reduce_tile(ReduceOp::max, o.x_tile(), o.y.data(), o.extent); });
  add("measure_drift", {kLarge, kSmall}, [](Operands& o) { benchmark::DoNotOptimize(measure_drift(o.x, o.other)); });
}

void add_pointwise() {
  int unary = 0;
  for (const std::string name :
       {"neg", "abs", "sign", "floor", "ceil", "round_even", "sqrt", "reciprocal", "exp",  "log",
        "sin", "cos", "tanh", "erf",   "relu", "sigmoid",    "silu", "softplus",   "gelu", "gelu_tanh"}) {
    add("unary/" + name, {kSmall},
        [op = static_cast<UnaryOp>(unary++)](Operands& o) { unary_tile(op, o.x_tile(), o.y_tile(), o.extent); });
  }
  int binary = 0;
  for (const std::string name : {"add", "sub", "mul", "div", "pow", "min", "max", "less", "less_equal", "equal"}) {
    add("binary/" + name, {kSmall}, [op = static_cast<BinaryOp>(binary++)](Operands& o) {
      binary_tile(op, o.x_tile(), {o.other.data(), o.extent.cols}, o.y_tile(), o.extent);
    });
  }
  add("binary/mul_by_row", {{96, 16}, {24, 64}},
      [](Operands& o) { binary_tile(BinaryOp::mul, o.x_tile(), {o.other.data(), 0, 1}, o.y_tile(), o.extent); });
  add("binary/mul_by_column", {{96, 16}, {24, 64}},
      [](Operands& o) { binary_tile(BinaryOp::mul, o.x_tile(), {o.other.data(), 1, 0}, o.y_tile(), o.extent); });
  add("select", {kSmall},
      [](Operands& o) { select_tile(o.x_tile(), o.x_tile(), {o.other.data(), 0, 0}, o.y_tile(), o.extent); });
  add("copy", {kSmall, {1, 8}}, [](Operands& o) { copy_tile(o.x_tile(), o.y_tile(), o.extent); });
  add("copy/transposed", {{24, 64}, {27, 53}},
      [](Operands& o) { copy_tile({o.x.data(), 1, o.extent.rows}, o.y_tile(), o.extent); });
  add("copy/threaded", {kLarge}, [](Operands& o) { round_values(o.x, o.y, {}); });
}

[[maybe_unused]] const bool kRegistered = (add_roundings(), add_rows(), add_pointwise(), true);

}  // namespace
}  // namespace pdiff::kernels
