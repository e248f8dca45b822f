#include "kernels/simd/panels.h"
#include "kernels/window_kernels.h"

namespace pdiff::kernels::PDIFF_ISA {
namespace {

/// Adjacent columns of a row of patches that come from evenly spaced floats of a channel.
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
  int hole_count = 0;
  Segment segments[kCapacity];
  int64_t holes[kCapacity];  // columns within segments that are padding all the same

  /// Where the output is as wide as the input, lines follow each other in both, and are copied as one.
  PDIFF_INLINE void add(Segment next, int64_t stride) {
    covered += next.length;
    if (count > 0) {
      Segment& last = segments[count - 1];
      const int64_t gap = last.col + last.length;
      if (next.source - last.source == (next.col - last.col) * stride && next.col - gap <= kCapacity - hole_count) {
        for (int64_t col = gap; col < next.col; ++col) holes[hole_count++] = col;
        covered += next.col - gap;
        last.length = next.col + next.length - last.col;
        return;
      }
    }
    segments[count++] = next;
  }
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
  for (int index = 0; index < stretch.hole_count; ++index) row[stretch.holes[index]] = 0;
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
      stretch.count = stretch.hole_count = 0;
      stretch.covered = 0;
      for (; line_col < block.cols && stretch.count < Stretch::kCapacity; line_col += wide.output) {
        const int64_t input_z = z * deep.stride + start_z, input_y = y * high.stride + start_y;
        const int64_t x = line_col + x_begin < 0 ? -line_col : x_begin;
        const int64_t length = at_most(x_end, block.cols - line_col) - x;
        if (length > 0 && input_z >= 0 && input_z < deep.input && input_y >= 0 && input_y < high.input) {
          const int64_t source = (input_z * high.input + input_y) * wide.input + x * wide.stride + start_x;
          stretch.add({line_col + x, source, length}, wide.stride);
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
    const float* from = x + offsets[tap];
    asm("" : "+r"(from));  // or GCC keeps one index for each vector
    PDIFF_UNROLL
    for (int v = 0; v < vectors; ++v) sums[v] = mul_add(weight, load(from + v * kLanes), sums[v]);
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

/// The even lanes of two vectors, in the order that a shuffle within 128 bits leaves them.
struct ScrambledEvens {
  static constexpr int lane(int i) { return i / 4 * 4 + i % 2 * 2 + i % 4 / 2 * kLanes; }
};

struct Unscramble {
  static constexpr int lane(int i) { return i % (kLanes / 2) / 2 * 4 + i % 2 + i / (kLanes / 2) * 2; }
};

static_assert([] {
  for (int i = 0; i < kLanes; ++i) {
    if (ScrambledEvens::lane(Unscramble::lane(i)) != 2 * i) return false;
  }
  return true;
}());

/// Reads the inputs of kLanes adjacent outputs, line by line. With a stride of 2 their lanes are scrambled.
template <int taps, int stride>
class StripReader {
 public:
  PDIFF_INLINE StripReader(const Window& window, Channel x, int64_t col)
      : x_(x), lines_(window.axes[1].input), width_(window.axes[2].input), start_(col * stride - window.axes[2].pad) {
    static constexpr float kSpan[32] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                                        16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
    const Floats offsets = spaced(kSpan);
    PDIFF_UNROLL
    for (int tap = 0; tap < taps; ++tap) {
      const Mask inside = (offsets >= Floats(static_cast<float>(-start_ - tap))) &
                          (offsets < Floats(static_cast<float>(width_ - start_ - tap)));
      inside_[tap] = select(inside, from_bits(Ints(-1)), Floats(0.0F));
    }
  }

  /// What lies beside a line is read with it and masked out, except at the very ends of the array.
  PDIFF_INLINE const float* line(int64_t y, float* spare) const {
    static constexpr float kZeros[kReach] = {};
    if (y < 0 || y >= lines_) return kZeros;
    const int64_t at = y * width_ + start_, lowest = x_.array_begin - x_.data, highest = x_.array_end - x_.data;
    if (at >= lowest && at + kReach <= highest) [[likely]] {
      return x_.data + at;
    }
    for (int i = 0; i < kReach; ++i) spare[i] = at + i >= lowest && at + i < highest ? x_.data[at + i] : 0.0F;
    return spare;
  }

  PDIFF_INLINE Floats read(const float* line, int tap) const { return spaced(line + tap) & inside_[tap]; }

  static constexpr int kReach = stride * kLanes + taps - 1;

 private:
  PDIFF_INLINE static Floats spaced(const float* from) {
    return stride == 1 ? load(from) : shuffle_lanes<ScrambledEvens>(load(from), load(from + kLanes));
  }

  Channel x_;
  int64_t lines_;
  int64_t width_;
  int64_t start_;
  Floats inside_[taps];
};

/// Walks down strips one vector wide. Each line is read once, for all the unfinished outputs that it belongs to.
template <int taps, int stride>
void filter_plane(const Window& window, Channel x, const float* weights, float* y) {
  constexpr int kOpen = (taps + stride - 1) / stride;
  const int64_t height = window.axes[1].output, width = window.axes[2].output, pad = window.axes[1].pad;
  Floats factors[taps * taps];
  PDIFF_UNROLL
  for (int tap = 0; tap < taps * taps; ++tap) factors[tap] = Floats(weights[tap]);
  float spare[StripReader<taps, stride>::kReach];
  // Strips cut across the lines of the cache, so the same band of the next channel is fetched meanwhile.
  int64_t ahead = window.inputs() - pad * window.axes[2].input;

  for (int64_t next = 0; next < width; next += kLanes) {
    // The last strip overlaps the one before. In a plane narrower than a vector, a line spills into those below.
    const int64_t col = width < kLanes ? 0 : at_most(width - kLanes, next);
    const StripReader<taps, stride> strip(window, x, col);
    Floats sums[kOpen];
    PDIFF_UNROLL
    for (int age = 0; age < kOpen; ++age) sums[age] = Floats(0.0F);
    for (int64_t step = 0; step < height + kOpen - 1; ++step) {
      PDIFF_UNROLL
      for (int age = kOpen - 1; age >= 0; --age) sums[age] = age > 0 ? sums[age - 1] : Floats(0.0F);
      PDIFF_UNROLL
      for (int phase = 0; phase < stride; ++phase) {
        const float* line = strip.line(step * stride + phase - pad, spare);
        prefetch(x.data, ahead += stride * kLanes);
        PDIFF_UNROLL
        for (int tap = 0; tap < taps; ++tap) {
          const Floats value = strip.read(line, tap);
          PDIFF_UNROLL
          for (int age = 0; age < kOpen; ++age) {
            const int tap_line = age * stride + phase;
            if (tap_line < taps) sums[age] = mul_add(factors[tap_line * taps + tap], value, sums[age]);
          }
        }
      }
      if (step < kOpen - 1) continue;
      const Floats done = stride == 1 ? sums[kOpen - 1] : shuffle_lanes<Unscramble>(sums[kOpen - 1], sums[kOpen - 1]);
      const int64_t at = (step - kOpen + 1) * width + col;
      at + kLanes <= height* width ? store(y + at, done) : store_first(y + at, done, width);
    }
  }
}

WindowKernels::PlaneFilter plane_filter(const Window& window) {
  const WindowAxis deep = window.axes[0], high = window.axes[1], wide = window.axes[2];
  const bool flat = deep.input == 1 && deep.output == 1 && deep.taps == 1 && deep.pad == 0;
  const bool square = high.taps == wide.taps && high.stride == wide.stride && high.dilation == 1 && wide.dilation == 1;
  if (!flat || !square || wide.stride > 2) return nullptr;
  if (wide.taps == 3) return wide.stride == 1 ? filter_plane<3, 1> : filter_plane<3, 2>;
  if (wide.taps == 5) return wide.stride == 1 ? filter_plane<5, 1> : filter_plane<5, 2>;
  return nullptr;
}

}  // namespace

constexpr WindowKernels kWindows{gather, filter, plane_filter};

}  // namespace pdiff::kernels::PDIFF_ISA

PDIFF_EXPORT_KERNELS(WindowKernels, kWindows)
