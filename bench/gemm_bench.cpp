// Each case repeats one call on the same operands, so whatever fits the caches stays there.
#include <benchmark/benchmark.h>

#include <vector>

#include "bench/floats.h"
#include "kernels/attention.h"
#include "kernels/depthwise.h"
#include "kernels/gemm.h"
#include "kernels/random.h"

namespace pdiff::kernels {
namespace {

using benchmark::State;

/// 8-bit integers, which suit every summation, times `step`.
Floats operand(int64_t count, float step = 1) {
  Random random(count);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random.below(255) - 127) * step;
  return values;
}

template <class Run>
void measure(State& state, int64_t multiply_adds, const Run& run) {
  for ([[maybe_unused]] auto iteration : state) {
    run();
    benchmark::ClobberMemory();
  }
  state.counters["FLOP"] = {2 * static_cast<double>(multiply_adds), benchmark::Counter::kIsIterationInvariantRate};
}

void time_gemm(State& state, const GemmOptions& options) {
  const int64_t m = state.range(0), n = state.range(1), k = state.range(2);
  const bool transposed = state.range(3) != 0;
  const float step = options.summation.kind == Summation::Kind::exact ? 1 : 0x1p-7F;
  const Floats a = operand(m * k, step), b = operand(k * n, step);
  Floats c(m * n);
  const ConstMatrix weights = transposed ? ConstMatrix{b.data(), 1, k} : ConstMatrix{b.data(), n};
  measure(state, m * n * k, [&] { gemm(m, n, k, {a.data(), k}, weights, c.data(), options); });
}

void register_gemm(const char* name, const GemmOptions& options, const std::vector<std::vector<int64_t>>& shapes) {
  auto* cases = benchmark::RegisterBenchmark(name, time_gemm, options);
  cases->ArgNames({"m", "n", "k", "transposed"})->UseRealTime()->Unit(benchmark::kMicrosecond);
  for (const auto& shape : shapes) cases->Args(shape);
}

[[maybe_unused]] const bool kRegistered = [] {
  const std::vector<int64_t> dit{1356, 1536, 1536, 0}, decode{1, 1536, 576, 1}, small{256, 512, 512, 0};
  register_gemm("gemm/float32", {},
                {dit, {1356, 1536, 6144, 1}, {128, 1536, 384, 0}, {1, 1536, 576, 0}, decode, {37, 45, 19, 0}});
  register_gemm("gemm/bf16", {.b_rounding = Rounding::to(kBf16), .rounding = Rounding::to(kBf16)}, {dit, decode});
  register_gemm("gemm/u16_s8", {.summation = Summation::exact(kU16, kS8)}, {dit, decode});
  register_gemm("gemm/u16_u16", {.summation = Summation::exact(kU16, {-30000, 35535})}, {small});
  register_gemm("gemm/fp16_sums", {.summation = Summation::narrow(kFp16)}, {small});
  register_gemm("gemm/bf16_sums", {.summation = Summation::narrow(kBf16)}, {small});
  return true;
}();

void time_attention(State& state) {
  constexpr int64_t kDepth = 64;
  const int64_t heads = state.range(0), queries = state.range(1), keys = state.range(2);
  const Floats q = operand(heads * queries * kDepth, 0x1p-6F);
  const Floats k = operand(heads * keys * kDepth, 0x1p-6F), v = operand(heads * keys * kDepth);
  Floats out(std::ssize(q));
  measure(state, 2 * heads * queries * keys * kDepth, [&] {
    attention({1, heads, heads, queries, keys, kDepth, kDepth}, q.data(), k.data(), v.data(), out.data());
  });
}
BENCHMARK(time_attention)
    ->Name("attention")
    ->ArgNames({"heads", "queries", "keys"})
    ->Args({24, 1356, 1356})
    ->Args({8, 4160, 4160})
    ->Args({8, 1356, 64})
    ->Args({9, 1, 512})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

/// A square, padded window, from the arguments after the channels.
Window window_of(const State& state) {
  const int64_t size = state.range(1), taps = state.range(2), stride = state.range(3);
  const WindowAxis axis{size, (size - 1) / stride + 1, taps, stride, 1, taps / 2};
  return {{WindowAxis{}, axis, axis}};
}

void time_convolution(State& state) {
  const Window window = window_of(state);
  const int64_t channels = state.range(0), depth = channels * window.taps();
  const Floats image = operand(channels * window.inputs()), filters = operand(channels * depth);
  Floats out(channels * window.outputs());
  const auto a = [&](int64_t, Block block, float*) {
    return ConstMatrix{filters.data(), depth}.at(block.row, block.col);
  };
  const auto b = [&](int64_t, Block block, float* scratch) {
    return gather_patches(window, image.data(), block, scratch);
  };
  measure(state, std::ssize(out) * depth, [&] { multiply({1, channels, window.outputs(), depth, a, b}, out.data()); });
}
BENCHMARK(time_convolution)
    ->Name("convolution")
    ->ArgNames({"channels", "size", "taps", "stride"})
    ->Args({64, 56, 3, 1})
    ->Args({128, 56, 3, 2})
    ->Args({512, 7, 3, 1})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

void time_depthwise(State& state) {
  const Window window = window_of(state);
  const int64_t channels = state.range(0);
  const Floats image = operand(channels * window.inputs()), filters = operand(channels * window.taps());
  Floats out(channels * window.outputs());
  measure(state, std::ssize(out) * window.taps(),
          [&] { convolve_depthwise({1, channels, 1, window, image.data(), filters.data()}, out.data()); });
}
BENCHMARK(time_depthwise)
    ->Name("depthwise")
    ->ArgNames({"channels", "size", "taps", "stride"})
    ->Args({144, 56, 3, 1})
    ->Args({96, 112, 3, 2})
    ->Args({960, 7, 3, 1})
    ->Args({96, 56, 7, 1})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace pdiff::kernels
