#include "kernels/pointwise_kernels.h"
#include "kernels/simd/operands.h"
#include "kernels/simd/power.h"

namespace pdiff::kernels::PDIFF_ISA {
namespace {

template <class Function, class... Operands>
PDIFF_KERNEL void map_rows(Matrix y, Extent extent, Function function, Operands... operands) {
  constexpr int kAtOnce = 4;
  if (extent.cols == 0) return;
  const auto map_row = [&](auto... read) {
    int64_t done = 0;
    for (; done + kAtOnce * kLanes <= extent.cols; done += kAtOnce * kLanes) {
      Floats results[kAtOnce];
      PDIFF_UNROLL
      for (int i = 0; i < kAtOnce; ++i) results[i] = function(read(done + i * kLanes, Whole{})...);
      PDIFF_UNROLL
      for (int i = 0; i < kAtOnce; ++i) store(y.data + done + i * kLanes, results[i]);
    }
    for_each_vector(extent.cols - done, [&](int64_t i, auto lanes) {
      store(y.data + done + i, function(read(done + i, lanes)...), lanes);
    });
  };
  for (int64_t row = 0; row < extent.rows; ++row, y.data += y.row_stride) {
    map_row(operands.reader()...);
    ((operands.row += operands.row_stride), ...);
  }
}

PDIFF_INLINE Floats one_where(Mask mask) { return select(mask, Floats(1.0F), Floats(0.0F)); }

PDIFF_INLINE Floats round_down(Floats x) {
  const Floats nearest = round_even(x);
  return nearest - one_where(nearest > x);
}

void unary_rows(UnaryOp op, const ConstMatrix& input, Matrix y, Extent extent) {
  const auto map = [&](auto function) { map_rows(y, extent, function, Streamed{input.data, input.row_stride}); };
  switch (op) {
    case UnaryOp::neg: return map([](Floats x) { return negate(x); });
    case UnaryOp::abs: return map([](Floats x) { return magnitude(x); });
    case UnaryOp::sign:
      return map(
          [](Floats x) { return select(is_number(x), one_where(x > Floats(0.0F)) - one_where(x < Floats(0.0F)), x); });
    case UnaryOp::floor: return map([](Floats x) { return round_down(x); });
    case UnaryOp::ceil: return map([](Floats x) { return negate(round_down(negate(x))); });
    case UnaryOp::round_even: return map([](Floats x) { return round_even(x); });
    case UnaryOp::sqrt: return map([](Floats x) { return sqrt(x); });
    case UnaryOp::reciprocal: return map([](Floats x) { return Floats(1.0F) / x; });
    case UnaryOp::exp: return map([](Floats x) { return math::exp(x); });
    case UnaryOp::log: return map([](Floats x) { return math::log(x); });
    case UnaryOp::sin: return map([](Floats x) { return math::shifted_sine<0>(x); });
    case UnaryOp::cos: return map([](Floats x) { return math::shifted_sine<1>(x); });
    case UnaryOp::tanh: return map([](Floats x) { return math::tanh(x); });
    case UnaryOp::erf: return map([](Floats x) { return math::erf(x); });
    case UnaryOp::relu: return map([](Floats x) { return select(x <= Floats(0.0F), Floats(0.0F), x); });
    case UnaryOp::sigmoid: return map([](Floats x) { return math::sigmoid(x); });
    case UnaryOp::silu: return map([](Floats x) { return x * math::sigmoid(x); });
    case UnaryOp::softplus: return map([](Floats x) { return math::softplus(x); });
    case UnaryOp::gelu: return map([](Floats x) { return math::gelu(x); });
    case UnaryOp::gelu_tanh: return map([](Floats x) { return math::gelu_tanh(x); });
  }
}

void binary_rows(BinaryOp op, const ConstMatrix& left, const ConstMatrix& right, Matrix y, Extent extent) {
  const auto map = [&](auto function) {
    with_operand(left, [&](auto a) { with_operand(right, [&](auto b) { map_rows(y, extent, function, a, b); }); });
  };
  switch (op) {
    case BinaryOp::add:
    case BinaryOp::sub:
    case BinaryOp::mul:
    case BinaryOp::div: return with_arithmetic(op, map);
    case BinaryOp::pow:
      return map([](Floats a, Floats b) {
        if (all(b == Floats(2.0F))) return a * a;
        return all(b == Floats(3.0F)) ? a * a * a : math::pow(a, b);
      });
    case BinaryOp::min: return map([](Floats a, Floats b) { return minimum(a, b); });
    case BinaryOp::max: return map([](Floats a, Floats b) { return maximum(a, b); });
    case BinaryOp::less: return map([](Floats a, Floats b) { return one_where(a < b); });
    case BinaryOp::less_equal: return map([](Floats a, Floats b) { return one_where(a <= b); });
    case BinaryOp::equal: return map([](Floats a, Floats b) { return one_where(a == b); });
  }
}

void select_rows(const ConstMatrix& condition, const ConstMatrix& left, const ConstMatrix& right, Matrix y,
                 Extent extent) {
  const auto choose = [](Floats flag, Floats a, Floats b) { return select(flag == Floats(0.0F), b, a); };
  with_operand(condition, [&](auto flag) {
    with_operand(left, [&](auto a) { with_operand(right, [&](auto b) { map_rows(y, extent, choose, flag, a, b); }); });
  });
}

void clamp_rows(const ConstMatrix& input, const ConstMatrix& shift, float low, float high, Matrix y, Extent extent) {
  // With the bound first, a NaN in `x` wins. The masks settle the sign of a zero, and pass on a NaN among the bounds.
  const Floats lowest(low), highest(high);
  const Floats kept = lowest | from_bits(Ints(INT32_MAX));
  const Floats set = select(is_number(lowest) & is_number(highest), sign_bit(highest), Floats(kNan));
  map_rows(
      y, extent, [=](Floats x, Floats by) { return lesser_of(highest, greater_of(lowest, x + by) & kept) | set; },
      Streamed{input.data, input.row_stride}, Repeated{shift.data, shift.row_stride});
}

/// For a source whose rows are adjacent.
PDIFF_KERNEL void copy_transposed(const float* x, int64_t col_stride, Matrix y, Extent extent) {
  for_each_vector(extent.rows, [&](int64_t row, auto rows) {
    for_each_vector(extent.cols, [&](int64_t col, auto cols) {
      Floats square[kLanes];
      PDIFF_UNROLL
      for (int i = 0; i < kLanes; ++i)
        square[i] = i < cols.count ? load(x + (col + i) * col_stride + row, rows) : Floats(0.0F);
      transpose_square(square);
      PDIFF_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i < rows.count) store(y.data + (row + i) * y.row_stride + col, square[i], cols);
      }
    });
  });
}

PDIFF_KERNEL void copy_strided(ConstMatrix x, Matrix y, Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row, x.data += x.row_stride, y.data += y.row_stride) {
    int64_t col = 0;
    // The second load starts one early, so that it ends on the last float wanted.
    struct EvenLanes {
      static constexpr int lane(int i) { return 2 * i + (2 * i < kLanes ? 0 : 1); }
    };
    for (; x.col_stride == 2 && col + kLanes <= extent.cols; col += kLanes) {
      store(y.data + col, shuffle_lanes<EvenLanes>(load(x.data + 2 * col), load(x.data + 2 * col + kLanes - 1)));
    }
    for (; col < extent.cols; ++col) y.data[col] = x.data[col * x.col_stride];
  }
}

void copy_rows(const ConstMatrix& x, Matrix y, Extent extent) {
  if (x.col_stride == 0 || x.col_stride == 1) {
    return with_operand(x, [&](auto from) { map_rows(y, extent, [](Floats value) { return value; }, from); });
  }
  if (x.row_stride == 1 && extent.rows > 2) return copy_transposed(x.data, x.col_stride, y, extent);
  copy_strided(x, y, extent);
}

constexpr PointwiseKernels kPointwise{unary_rows, binary_rows, select_rows, clamp_rows, copy_rows};

}  // namespace
}  // namespace pdiff::kernels::PDIFF_ISA

PDIFF_EXPORT_KERNELS(PointwiseKernels, kPointwise)
