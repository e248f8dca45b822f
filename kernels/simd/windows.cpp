#include "kernels/simd/panels.h"
#include "kernels/window_kernels.h"

namespace pdiff::kernels::PDIFF_ISA {
namespace {

/// Adjacent columns of a row of patches that come from one line of a channel.
struct Segment {
  int64_t col;
  int64_t source;
  int64_t length;
};

/// The columns from `begin` to `end` of one tap: segments in order, and zeros between them. All channels share it.
struct Stretch {
  static constexpr int kCapacity = 64;

  int64_t begin = 0;
  int64_t end = 0;
  int64_t covered = 0;
  int count = 0;
  Segment segments[kCapacity];
};

/// `count` floats that lie `stride` apart, and zeros after them.
template <int stride>
PDIFF_INLINE Floats load_spaced(const float* from, int64_t count) {
  if constexpr (stride == 1) {
    return load_first(from, count);
  } else {
    const int64_t span = 2 * count - 1, low = at_most(kLanes, span);
    return shuffle_lanes<EveryOther<0>>(load_first(from, low), load_first(from + low, span - low));
  }
}

/// The last vector of a segment spills zeros, which either belong there or give way to the next segment.
template <int stride>
PDIFF_INLINE void copy_segment(const float* from, float* to, int64_t length, int64_t room) {
  int64_t i = 0;
  for (; i + kLanes < length; i += kLanes) {
    const Floats low = load(from + stride * i);
    store(to + i, stride == 1 ? low : shuffle_lanes<EveryOther<0>>(low, load(from + stride * i + kLanes)));
  }
  const Floats last = load_spaced<stride>(from + stride * i, length - i);
  i + kLanes <= room ? store(to + i, last) : store_first(to + i, last, length - i);
}

void fill_stretch(const Stretch& stretch, const float* channel, int64_t stride, float* row) {
  if (stretch.covered < stretch.end - stretch.begin) {
    std::memset(row + stretch.begin, 0, (stretch.end - stretch.begin) * sizeof(float));
  }
  for (int index = 0; index < stretch.count; ++index) {
    const auto [col, source, length] = stretch.segments[index];
    if (stride == 1) {
      copy_segment<1>(channel + source, row + col, length, stretch.end - col);
    } else if (stride == 2) {
      copy_segment<2>(channel + source, row + col, length, stretch.end - col);
    } else {
      for (int64_t i = 0; i < length; ++i) row[col + i] = channel[source + i * stride];
    }
  }
}

/// How many outputs along an axis read an input before `position`, when output 0 reads `start`.
PDIFF_INLINE int64_t outputs_before(int64_t position, int64_t start, int64_t stride) {
  return position <= start ? 0 : divide_up(position - start, stride);
}

void gather(const Window& window, const float* image, Block block, float* patches) {
  const WindowAxis deep = window.axes[0], high = window.axes[1], wide = window.axes[2];
  const int64_t taps = window.taps(), inputs = window.inputs();
  const int64_t first_line = block.col / wide.output;
  Stretch stretch;
  for (int64_t first_row = 0; first_row < at_most(taps, block.rows); ++first_row) {
    const int64_t first_channel = (block.row + first_row) / taps, tap = (block.row + first_row) % taps;
    const int64_t start_z = tap / (wide.taps * high.taps) * deep.dilation - deep.pad;
    const int64_t start_y = tap / wide.taps % high.taps * high.dilation - high.pad;
    const int64_t start_x = tap % wide.taps * wide.dilation - wide.pad;
    const int64_t x_begin = outputs_before(0, start_x, wide.stride);
    const int64_t x_end = at_most(wide.output, outputs_before(wide.input, start_x, wide.stride));

    int64_t z = first_line / high.output, y = first_line % high.output;
    int64_t line_col = first_line * wide.output - block.col;
    for (stretch.begin = 0; stretch.begin < block.cols; stretch.begin = stretch.end) {
      stretch.count = 0;
      stretch.covered = 0;
      for (; line_col < block.cols && stretch.count < Stretch::kCapacity; line_col += wide.output) {
        const int64_t input_z = z * deep.stride + start_z, input_y = y * high.stride + start_y;
        const int64_t x = line_col + x_begin < 0 ? -line_col : x_begin;
        const int64_t length = at_most(x_end, block.cols - line_col) - x;
        if (length > 0 && input_z >= 0 && input_z < deep.input && input_y >= 0 && input_y < high.input) {
          const int64_t source = (input_z * high.input + input_y) * wide.input + x * wide.stride + start_x;
          stretch.segments[stretch.count++] = {line_col + x, source, length};
          stretch.covered += length;
        }
        if (++y == high.output) {
          y = 0;
          ++z;
        }
      }
      stretch.end = at_most(block.cols, line_col);
      for (int64_t row = first_row, channel = first_channel; row < block.rows; row += taps, ++channel) {
        fill_stretch(stretch, image + channel * inputs, wide.stride, patches + row * block.cols);
      }
    }
  }
}

template <int vectors>
PDIFF_INLINE void filter_vectors(const float* x, const int64_t* offsets, const float* weights, int64_t taps, float* y) {
  Floats sums[vectors];
  PDIFF_UNROLL
  for (int v = 0; v < vectors; ++v) sums[v] = Floats(0.0F);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Floats weight(weights[tap]);
    PDIFF_UNROLL
    for (int v = 0; v < vectors; ++v) sums[v] = mul_add(weight, load(x + offsets[tap] + v * kLanes), sums[v]);
  }
  PDIFF_UNROLL
  for (int v = 0; v < vectors; ++v) store(y + v * kLanes, sums[v]);
}

// Eight chains hide the latency of a multiply-add.
void filter(const float* x, const int64_t* offsets, const float* weights, int64_t taps, float* y, int64_t count) {
  static_assert(4 * kLanes <= WindowKernels::kSlack);
  int64_t i = 0;
  for (; i + 4 * kLanes < count; i += 8 * kLanes) filter_vectors<8>(x + i, offsets, weights, taps, y + i);
  if (i < count) filter_vectors<4>(x + i, offsets, weights, taps, y + i);
}

}  // namespace

constexpr WindowKernels kWindows{gather, filter};

}  // namespace pdiff::kernels::PDIFF_ISA

PDIFF_EXPORT_KERNELS(WindowKernels, kWindows)
