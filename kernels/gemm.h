#pragma once

#include <cstdint>

#include "kernels/format.h"
#include "kernels/function_ref.h"
#include "kernels/matrix.h"

namespace pdiff::kernels {

/// How the products of a dot product are added up. No kind depends on blocking, threads or the ISA.
struct Summation {
  enum class Kind {
    float32,  // chains of kChainLength fused multiply-adds from +0, in order of k, added up in order
    narrow,   // one such chain, rounded to `format` after every step
    exact,    // the operands hold integers in `a_range` and `b_range`, each at most 65536 wide
  };

  /// One chain of 6144 would be 13 dB noisier.
  static constexpr int64_t kChainLength = 256;

  Kind kind = Kind::float32;
  FloatFormat format;
  IntegerRange a_range;
  IntegerRange b_range;

  static constexpr Summation narrow(const FloatFormat& format) { return {Kind::narrow, format, {}, {}}; }
  static constexpr Summation exact(IntegerRange a, IntegerRange b) { return {Kind::exact, {}, a, b}; }
};

/// Returns a block of an operand, with any strides: where it lies, or after making it in `scratch`, which holds
/// `block.rows * block.cols` floats. That is how weights are decoded and image patches gathered while being packed.
using BlockSource = FunctionRef<ConstMatrix(int64_t batch, Block block, float* scratch)>;

/// Receives each finished block of a result once, while it is in cache. `values` starts at the block's corner.
using BlockSink = FunctionRef<void(int64_t batch, Block block, Matrix values)>;

/// Rounds an operand as it is read, so that a rounded weight never exists in memory.
struct OperandRounding {
  Rounding rounding;
  LossCounts* losses = nullptr;  // gains each element of each batch once

  explicit operator bool() const { return rounding.kind != Rounding::Kind::none; }
};

/// `batches` products of an m x k and a k x n matrix. The callbacks run on several threads at once.
struct Product {
  int64_t batches = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  BlockSource a;
  BlockSource b;
  Summation summation;
  OperandRounding a_rounding;
  OperandRounding b_rounding;
};

/// Writes a dense [batches, m, n] result. An exact sum is rounded to float32 once.
void multiply(const Product& product, float* c, BlockSink epilogue = {});

/// The same for an exact summation, without that rounding.
void multiply(const Product& product, int64_t* c);

struct GemmOptions {
  const float* bias = nullptr;  // one per column
  Rounding b_rounding;          // applied as `b` is packed
  Rounding rounding;            // applied after the bias
  Summation summation;
};

/// c = a b, with `c` dense.
void gemm(int64_t m, int64_t n, int64_t k, ConstMatrix a, ConstMatrix b, float* c, const GemmOptions& options = {});

}  // namespace pdiff::kernels
