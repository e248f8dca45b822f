#include "runtime/exec/executor.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdlib>

#include "kernels/isa.h"
#include "kernels/parallel.h"
#include "runtime/drift/side_by_side.h"
#include "runtime/precision/emulation.h"
#include "tests/runtime/random_graph.h"

namespace pdiff {
namespace {

using Bits = std::vector<uint32_t>;

void append_bits(const Tensor& tensor, Bits& bits) {
  for (const float value : tensor.values<float>())
    bits.push_back(std::isnan(value) ? ~0U : std::bit_cast<uint32_t>(value));
}

struct Observed {
  std::vector<Bits> outputs;
  std::map<std::string, Bits> watched;
  std::map<std::string, kernels::LossCounts, std::less<>> losses;
  int64_t kernels = 0;
};

Observed observe(const Model& model, const std::vector<Tensor>& inputs, ExecutorOptions options = {}) {
  Executor executor(model, std::move(options));
  Observed observed;
  for (executor.start(inputs); !executor.finished();) {
    for (const Piece& piece : executor.advance()) {
      Bits& bits = observed.watched[*piece.name];
      EXPECT_EQ(piece.offset, std::ssize(bits)) << *piece.name;
      append_bits(piece.values, bits);
    }
  }
  for (const Tensor& output : executor.take_outputs()) append_bits(output, observed.outputs.emplace_back());
  for (const auto& entry : executor.profile()) observed.kernels += entry.second.kernels;
  observed.losses = executor.losses();
  return observed;
}

/// PDIFF_SEEDS asks for a longer run.
template <class Check>
void for_random_graphs(uint64_t first_seed, Check check) {
  const char* wanted = std::getenv("PDIFF_SEEDS");
  const uint64_t count = wanted != nullptr ? std::strtoull(wanted, nullptr, 10) : 150;
  for (uint64_t seed = first_seed; seed < first_seed + count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const RandomCase sample = random_case(seed);
    constexpr std::array kPrecisions{"fp32", "bf16", "fp16"};
    check(emulate(sample.model, policy_named(kPrecisions[seed % kPrecisions.size()])), sample.inputs);
  }
}

TEST(SameBits, FusedAndUnfused) {
  int64_t fused_kernels = 0;
  int64_t plain_kernels = 0;
  for_random_graphs(0, [&](const Model& model, const std::vector<Tensor>& inputs) {
    const Observed fused = observe(model, inputs);
    const Observed plain = observe(model, inputs, {.fuse = false});
    EXPECT_TRUE(fused.outputs == plain.outputs);
    fused_kernels += fused.kernels;
    plain_kernels += plain.kernels;
  });
  EXPECT_LT(fused_kernels * 3, plain_kernels);
}

TEST(Losses, AreThoseOfThePlainRun) {
  int64_t compared = 0;
  for_random_graphs(4'000'000, [&](const Model& model, const std::vector<Tensor>& inputs) {
    const Observed plain = observe(model, inputs, {.fuse = false, .count_losses = true});
    for (const auto& [name, lost] : observe(model, inputs, {.count_losses = true}).losses) {
      // Of a table, only the rows that are gathered get rounded.
      if (!plain.losses.contains(name)) continue;
      EXPECT_EQ(lost.clipped, plain.losses.at(name).clipped) << name;
      EXPECT_EQ(lost.flushed, plain.losses.at(name).flushed) << name;
      ++compared;
    }
  });
  EXPECT_GT(compared, 0);
}

TEST(SameBits, WatchedAndUnwatched) {
  for_random_graphs(1'000'000, [](const Model& model, const std::vector<Tensor>& inputs) {
    const auto all = [](const std::string&) { return Watch::always; };
    const auto layers = [](const std::string&) { return Watch::between_kernels; };
    const auto some = [](const std::string& name) {
      return std::hash<std::string>{}(name) % 3 == 0 ? Watch::always : Watch::never;
    };
    const Observed unwatched = observe(model, inputs);
    const Observed plain = observe(model, inputs, {.fuse = false, .watch = all});
    for (const auto& watch : std::vector<decltype(ExecutorOptions::watch)>{all, layers, some}) {
      const Observed watched = observe(model, inputs, {.count_losses = true, .watch = watch});
      EXPECT_TRUE(watched.outputs == unwatched.outputs);
      for (const auto& [name, bits] : plain.watched) {
        if (watch(name) == Watch::always || watched.watched.contains(name)) {
          EXPECT_TRUE(watched.watched.contains(name) && watched.watched.at(name) == bits) << name;
        }
      }
    }
  });
}

TEST(SameBits, OnAnyThreadsAndIsa) {
  const kernels::Isa fastest = kernels::active_isa();
  for_random_graphs(2'000'000, [&](const Model& model, const std::vector<Tensor>& inputs) {
    kernels::set_thread_count(1);
    const Observed expected = observe(model, inputs);
    kernels::set_thread_count(2);
    for (const kernels::Isa isa : kernels::available_isas()) {
      kernels::set_isa(isa);
      EXPECT_TRUE(observe(model, inputs).outputs == expected.outputs) << kernels::name_of(isa);
    }
  });
  kernels::set_isa(fastest);
  kernels::set_thread_count(0);
}

TEST(SameBits, WhenAPlanIsReused) {
  for_random_graphs(3'000'000, [](const Model& model, const std::vector<Tensor>& inputs) {
    Executor executor(model);
    std::vector<Tensor> zeros;
    zeros.reserve(inputs.size());
    for (const Tensor& input : inputs) zeros.push_back(Tensor::zeros(input.dtype(), input.shape()));
    executor.run(zeros);
    std::vector<Bits> outputs;
    for (const Tensor& output : executor.run(inputs)) append_bits(output, outputs.emplace_back());
    EXPECT_TRUE(outputs == observe(model, inputs).outputs);
  });
}

int64_t peak_of_comparison(const Model& model, const std::vector<Shape>& shapes, TensorScope scope, int64_t count) {
  const Samples samples{.count = count, .get = [&](int64_t) {
                          Sample sample;
                          for (const Shape& shape : shapes) sample.inputs.push_back(Tensor::zeros(DType::f32, shape));
                          return sample;
                        }};
  take_peak_memory();
  const Measurements measured = run_side_by_side(model, {{&model, policy_named("bf16")}}, samples, scope);
  EXPECT_EQ(measured.runs[0].unpaired, 0);
  return take_peak_memory();
}

Model chain_of(int depth) {
  Model model;
  model.graph.inputs = {{"0", DType::f32}};
  for (int i = 0; i < depth; ++i) {
    model.graph.nodes.push_back({.op = i % 2 == 0 ? "Neg" : "Tanh",
                                 .opset = 21,
                                 .inputs = {std::to_string(i)},
                                 .outputs = {std::to_string(i + 1)}});
  }
  model.graph.outputs = {{std::to_string(depth)}};
  return model;
}

TEST(Memory, FollowsNeitherDepthNorSampleCount) {
  for (const TensorScope scope : {TensorScope::layers, TensorScope::all}) {
    const int64_t peak = peak_of_comparison(chain_of(200), {{1 << 20}}, scope, 1);
    EXPECT_LE(peak_of_comparison(chain_of(200), {{1 << 20}}, scope, 3), peak * 1.1);
    EXPECT_LE(peak_of_comparison(chain_of(600), {{1 << 20}}, scope, 1), peak * 1.1);
  }
}

TEST(Memory, NeverHoldsTheScoresOfAttention) {
  constexpr int64_t kLength = 4096;
  Model model;
  model.graph.inputs = {{"q", DType::f32}, {"k", DType::f32}, {"v", DType::f32}};
  model.graph.nodes = {{.op = "MatMul", .opset = 21, .inputs = {"q", "k"}, .outputs = {"scores"}},
                       {.op = "Softmax", .opset = 21, .inputs = {"scores"}, .outputs = {"weights"}},
                       {.op = "MatMul", .opset = 21, .inputs = {"weights", "v"}, .outputs = {"y"}}};
  model.graph.outputs = {{"y"}};
  const std::vector<Shape> shapes{{1, kLength, 8}, {1, 8, kLength}, {1, kLength, 8}};
  const int64_t score_bytes = kLength * kLength * 4;
  EXPECT_LT(peak_of_comparison(model, shapes, TensorScope::layers, 1), score_bytes / 16);
  EXPECT_LT(peak_of_comparison(model, shapes, TensorScope::all, 1), score_bytes);
}

}  // namespace
}  // namespace pdiff
