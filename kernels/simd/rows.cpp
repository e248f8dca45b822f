#include "kernels/row_kernels.h"
#include "kernels/simd/math.h"

namespace pdiff::kernels::PDIFF_ISA {
namespace {

PDIFF_KERNEL void reduce_rows(ReduceOp op, const ConstMatrix& x, float* y, Extent extent) {
  const auto least = [](Floats a, Floats b) { return minimum(a, b); };
  for (int64_t row = 0; row < extent.rows; ++row) {
    const float* from = x.data + row * x.row_stride;
    const auto value = [&](int64_t i, auto lanes) { return load(from + i, lanes); };
    if (op == ReduceOp::min) {
      y[row] = fold_row(extent.cols, kInfinity, least, value);
    } else if (op == ReduceOp::max) {
      y[row] = -fold_row(extent.cols, kInfinity, least, [&](int64_t i, auto lanes) { return negate(value(i, lanes)); });
    } else {
      const float sum = sum_row(extent.cols, value);
      y[row] = op == ReduceOp::mean ? sum / static_cast<float>(extent.cols) : sum;
    }
  }
}

PDIFF_INLINE Bundle softmax_exp(const Bundle& x) {
  const auto& v = x.vectors;
  if (all(lesser_of(lesser_of(v[0], v[1]), lesser_of(v[2], v[3])) >= Floats(-math::kNormalExpLimit))) [[likely]]
    return math::normal_exp<math::Accuracy::coarse>(x);
  const Floats masked(math::kVanishingExpLimit);
  if (all((v[0] < masked) & (v[1] < masked) & (v[2] < masked) & (v[3] < masked))) return Bundle(0.0F);
  return each([](Floats lanes) { return math::exp<math::Accuracy::coarse>(lanes); }, x);
}

/// A NaN is lost to the extremes but reaches the sum, and through it the whole row.
void softmax_row(const float* x, float* y, int64_t count) {
  Bundle highs(-kInfinity);
  const int64_t done = count & -Bundle::kWidth;
  for (int64_t i = 0; i < done; i += Bundle::kWidth) highs = each(kGreater, highs, Bundle::load(x + i));
  auto& most = highs.vectors;
  for_each_vector(count - done, [&](int64_t i, auto lanes) {
    most[0] = greater_of(most[0], pad(load(x + done + i, lanes), -kInfinity, lanes));
  });
  const float high = fold_lanes(greater_of(greater_of(most[0], most[1]), greater_of(most[2], most[3])), kGreater);
  Stripes sums;
  for (int64_t at = 0; at < done; at += Bundle::kWidth) {
    const Bundle e = softmax_exp(Bundle::load(x + at) - Bundle(high));
    PDIFF_UNROLL
    for (int i = 0; i < Bundle::kVectors; ++i) {
      store(y + at + i * kLanes, e.vectors[i]);
      sums.vectors[i % Stripes::kVectors] += e.vectors[i];
    }
  }
  for_each_stripe(count - done, [&](int stripe, int64_t i, auto lanes) {
    const Floats e = math::exp<math::Accuracy::coarse>(pad(load(x + done + i, lanes) - Floats(high), 0, lanes));
    store(y + done + i, e, lanes);
    sums.vectors[stripe] += pad(e, 0, lanes);
  });
  const Floats scale(1 / sums.fold(kAdd));
  for_each_stripe(count,
                  [&](int /*stripe*/, int64_t i, auto lanes) { store(y + i, load(y + i, lanes) * scale, lanes); });
}

PDIFF_KERNEL void softmax_rows(const ConstMatrix& x, Matrix y, Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    softmax_row(x.data + row * x.row_stride, y.data + row * y.row_stride, extent.cols);
  }
}

PDIFF_KERNEL void normalize_rows(const NormOptions& options, bool centre, const float* x, float* y, Extent extent) {
  const float* scale = options.scale.empty() ? nullptr : options.scale.data();
  const float* shift = options.shift.empty() ? nullptr : options.shift.data();
  const auto width = static_cast<float>(extent.cols);
  // A row's first sum: of its values for their mean, or else already of their squares.
  const auto first_term = [&](const float* at, auto lanes) {
    const Floats value = load(at, lanes);
    return centre ? value : value * value;
  };
  float sum =
      extent.rows > 0 ? sum_row(extent.cols, [&](int64_t i, auto lanes) { return first_term(x + i, lanes); }) : 0;
  for (int64_t row = 0; row < extent.rows; ++row, x += extent.cols, y += extent.cols) {
    const Floats mean(centre ? sum / width : 0.0F);
    const auto square = [&](int64_t i, auto lanes) {
      const Floats deviation = load(x + i, lanes) - mean;
      return deviation * deviation;
    };
    const float energy = centre ? sum_row(extent.cols, square) : sum;
    const Floats inverse(1 / __builtin_sqrtf(energy / width + options.epsilon));
    // Summing the next row while this one is written keeps both directions of the memory bus busy.
    const float* next = row + 1 < extent.rows ? x + extent.cols : x;
    sum = sum_row(extent.cols, [&](int64_t i, auto lanes) {
      const Floats term = first_term(next + i, lanes);
      Floats value = (load(x + i, lanes) - mean) * inverse;
      if (scale != nullptr) value = value * load(scale + i, lanes);
      if (shift != nullptr) value = value + load(shift + i, lanes);
      store(y + i, value, lanes);
      return term;
    });
  }
}

void rotate_halves(const float* x, float* y, const float* cos, const float* sin, int64_t pairs) {
  for_each_vector(pairs, [&](int64_t i, auto lanes) {
    const Floats a = load(x + i, lanes), b = load(x + pairs + i, lanes);
    const Floats c = load(cos + i, lanes), s = load(sin + i, lanes);
    store(y + i, a * c - b * s, lanes);
    store(y + pairs + i, a * s + b * c, lanes);
  });
}

void rotate_neighbours(const float* x, float* y, const float* cos, const float* sin, int64_t pairs) {
  for_each_vector(2 * pairs, [&](int64_t i, auto lanes) {
    const Floats value = load(x + i, lanes);
    const Floats c = load_first(cos + i / 2, lanes.count / 2), s = load_first(sin + i / 2, lanes.count / 2);
    const Floats partner = shuffle_lanes<SwapLanes<1>>(value, value);
    store(y + i, value * shuffle_lanes<Interleave<0>>(c, c) + partner * shuffle_lanes<Interleave<0>>(negate(s), s),
          lanes);
  });
}

PDIFF_KERNEL void rotate_heads(const Rope& shared_rope, const float* x, float* y, int64_t begin, int64_t end) {
  const Rope rope = shared_rope;  // a copy, which the stores cannot alias
  const int64_t pairs = rope.rotary_size / 2;
  // Counters spare each head a division.
  const int64_t inner_size = rope.tokens_first ? rope.heads : rope.tokens;
  const int64_t outer_size = rope.tokens_first ? rope.tokens : rope.heads;
  int64_t inner = begin % inner_size, outer = begin / inner_size % outer_size, batch = begin / inner_size / outer_size;
  for (int64_t head = begin; head < end; ++head) {
    const int64_t token = rope.tokens_first ? outer : inner;
    const int64_t table_offset = (rope.positions.empty() ? token : rope.positions[batch * rope.tokens + token]) * pairs;
    const float *cos = rope.cos.data() + table_offset, *sin = rope.sin.data() + table_offset;
    const float* from = x + head * rope.head_size;
    float* to = y + head * rope.head_size;
    if (rope.interleaved) {
      rotate_neighbours(from, to, cos, sin, pairs);
    } else {
      rotate_halves(from, to, cos, sin, pairs);
    }
    for_each_vector(rope.head_size - 2 * pairs, [&](int64_t i, auto lanes) {
      store(to + 2 * pairs + i, load(from + 2 * pairs + i, lanes), lanes);
    });
    if (++inner < inner_size) continue;
    inner = 0;
    if (++outer < outer_size) continue;
    outer = 0;
    ++batch;
  }
}

PDIFF_KERNEL BlockDrift measure_block(const float* reference, const float* candidate, int64_t count) {
  Stripes reference_energy, candidate_energy, error_energy, dot_product;
  Floats max_error(0.0F), reference_min(kInfinity), reference_max(-kInfinity);
  Floats candidate_min(kInfinity), candidate_max(-kInfinity);
  for_each_stripe(count, [&](int stripe, int64_t i, auto lanes) {
    const auto add_product = [&](Stripes& sum, Floats a, Floats b) {
      sum.vectors[stripe] = mul_add(a, b, sum.vectors[stripe]);
    };
    const Floats r = load(reference + i, lanes), c = load(candidate + i, lanes), error = r - c;
    add_product(reference_energy, r, r);
    add_product(candidate_energy, c, c);
    add_product(error_energy, error, error);
    add_product(dot_product, r, c);
    max_error = greater_of(max_error, magnitude(error));
    reference_min = lesser_of(reference_min, pad(r, kInfinity, lanes));
    reference_max = greater_of(reference_max, pad(r, -kInfinity, lanes));
    candidate_min = lesser_of(candidate_min, pad(c, kInfinity, lanes));
    candidate_max = greater_of(candidate_max, pad(c, -kInfinity, lanes));
  });
  return {reference_energy.fold(kAdd),
          candidate_energy.fold(kAdd),
          error_energy.fold(kAdd),
          dot_product.fold(kAdd),
          fold_lanes(max_error, kGreater),
          fold_lanes(reference_min, kLesser),
          fold_lanes(reference_max, kGreater),
          fold_lanes(candidate_min, kLesser),
          fold_lanes(candidate_max, kGreater)};
}

constexpr RowKernels kRows{reduce_rows, softmax_rows, normalize_rows, rotate_heads, measure_block};

}  // namespace
}  // namespace pdiff::kernels::PDIFF_ISA

PDIFF_EXPORT_KERNELS(RowKernels, kRows)
