#include "kernels/depthwise.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "dice.h"

namespace pdiff::kernels {
namespace {

Window random_window(Dice& dice, int trial) {
  const int rank = trial % 3 + 1;
  const int64_t longest = trial % 10 == 0 ? std::array{9000, 130, 24}[rank - 1] : std::array{70, 20, 7}[rank - 1];
  Window window;
  for (int i = 3 - rank; i < 3; ++i) {
    WindowAxis& axis = window.axes[i];
    axis.input = dice.between(trial % 10 == 0 ? longest - 9 : 1, longest);
    axis.taps = dice.one_of({1, 2, 3, 3, rank < 3 ? 5 : 1});
    axis.stride = dice.one_of({1, 1, 2, 3});
    axis.dilation = dice.one_of({1, 1, 2, 3});
    if (rank == 2 && trial % 2 == 0) {
      axis.taps = trial % 8 < 4 ? 3 : 5;
      axis.stride = trial % 4 / 2 + 1;
      axis.dilation = 1;
    }
    axis.pad = dice.one_of({0, 1, 4});
    const int64_t room = axis.input + axis.pad + dice.between(0, 2) - (axis.taps - 1) * axis.dilation - 1;
    axis.output = std::max<int64_t>(room, 0) / axis.stride + 1;
    if (trial % 7 < 2) axis.output = axis.input;  // as "same" padding gives with a stride of 1
  }
  return window;
}

float patch_value(const Window& window, const float* channel, int64_t tap, int64_t output) {
  int64_t index = 0, stride = 1;
  for (int i = 2; i >= 0; --i) {
    const WindowAxis& axis = window.axes[i];
    const int64_t position = output % axis.output * axis.stride + tap % axis.taps * axis.dilation - axis.pad;
    if (position < 0 || position >= axis.input) return 0;
    index += position * stride;
    stride *= axis.input;
    output /= axis.output;
    tap /= axis.taps;
  }
  return channel[index];
}

TEST(Patches, AnyBlockMatchesTheDefinition) {
  Dice dice(5);
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    const Window window = random_window(dice, trial);
    const int64_t channels = 3, taps = window.taps();
    const Values image = dice.noise(channels * window.inputs());
    Block block{dice.between(0, channels * taps - 1), dice.between(0, window.outputs() / 2)};
    block.rows = dice.between(1, channels * taps - block.row);
    block.cols = dice.between(1, window.outputs() - block.col);
    Values expected(block.rows * block.cols);
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const int64_t row = block.row + i / block.cols;
      expected[i] = patch_value(window, &image[row / taps * window.inputs()], row % taps, block.col + i % block.cols);
    }
    on_every_backend([&] {
      Values scratch(expected.size(), kUnwritten), actual(expected.size());
      const ConstMatrix patches = gather_patches(window, image.data(), block, scratch.data());
      for (int64_t i = 0; i < std::ssize(actual); ++i) actual[i] = *patches.at(i / block.cols, i % block.cols).data;
      EXPECT_TRUE(same_bits(actual, expected));
    });
  }
}

TEST(Depthwise, IsOneChainOverEachPaddedPatch) {
  Dice dice(6);
  for (int trial = 0; trial < 300; ++trial) {
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    const Window window = random_window(dice, trial);
    const int64_t images = dice.between(1, 2), channels = dice.between(1, trial % 10 == 0 ? 2 : 9);
    const int64_t multiplier = dice.between(1, 2), count = channels * multiplier;
    const int64_t taps = window.taps(), outputs = window.outputs();
    const Values input = dice.noise(images * channels * window.inputs());
    Values filters = dice.noise(count * taps), expected(images * count * outputs);
    if (trial % 7 == 0) filters[0] = kInf;  // makes NaN of the padding
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const float* channel = &input[i / outputs / multiplier * window.inputs()];
      for (int64_t tap = 0; tap < taps; ++tap) {
        const float weight = filters[i / outputs % count * taps + tap];
        expected[i] = std::fma(weight, patch_value(window, channel, tap, i % outputs), expected[i]);
      }
    }
    on_every_backend([&] {
      Values output(expected.size(), kUnwritten), seen = output;
      const auto record = [&](int64_t image, Block block, Matrix values) {
        for (int64_t row = 0; row < block.rows; ++row) {
          std::copy_n(values.at(row, 0).data, block.cols,
                      &seen[(image * count + block.row + row) * outputs + block.col]);
        }
      };
      convolve_depthwise({images, channels, multiplier, window, input.data(), filters.data()}, output.data(), record);
      EXPECT_TRUE(same_bits(output, expected));
      EXPECT_TRUE(same_bits(seen, expected));
    });
  }
}

TEST(Depthwise, NeedsNoMemoryForVastPadding) {
  constexpr int64_t kFar = 1'000'000'000;
  const WindowAxis axis{2, 2, 3, 1, kFar, kFar};
  const Values input{1, 2, 3, 4}, filter{7, 7, 7, 7, 10, 7, 7, 7, 7};
  Values output(4);
  convolve_depthwise({1, 1, 1, {{WindowAxis{}, axis, axis}}, input.data(), filter.data()}, output.data());
  EXPECT_EQ(output, (Values{10, 20, 30, 40}));
}

}  // namespace
}  // namespace pdiff::kernels
