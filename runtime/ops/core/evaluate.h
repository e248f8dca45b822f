#pragma once

#include "kernels/gemm.h"
#include "runtime/ops/core/program.h"

namespace pdiff {

/// Runs one instruction by itself, and puts its results in the frame.
void evaluate(const Program& program, const Instruction& instruction, Frame& frame);

/// Gives a buffer fresh, uninitialized memory in the frame.
Tensor& allocate_buffer(const Program& program, Frame& frame, ValueId buffer);

/// A value's elements, dense.
Tensor tensor_of(const Program& program, const Frame& frame, ValueId value);

/// The matrices in the last two axes of a float32 value.
class MatrixStack {
 public:
  MatrixStack(const Program& program, const Frame& frame, ValueId value);

  kernels::ConstMatrix operator()(int64_t batch) const {
    return {data_ + batches_.offset_of(batch), row_stride_, col_stride_};
  }

 private:
  const float* data_;
  Layout batches_;
  int64_t row_stride_;
  int64_t col_stride_;
};

/// The sizes and summation of a matmul instruction, without its operands.
kernels::Product product_of(const Program& program, const Instruction& matmul);

/// Runs a matmul instruction into `result`. `right`, if given, stands in for its second operand.
void evaluate_matmul(const Program& program, const Instruction& matmul, const Frame& frame, Tensor& result,
                     kernels::BlockSource right = {}, kernels::BlockSink epilogue = {});

}  // namespace pdiff
