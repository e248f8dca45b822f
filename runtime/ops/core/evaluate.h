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

/// Runs an instruction that takes an epilogue into `result`. `right`, if given, stands in for a matmul's second
/// operand.
void evaluate_blocks(const Program& program, const Instruction& instruction, Frame& frame, Tensor& result,
                     kernels::BlockSource right = {}, kernels::BlockSink epilogue = {});

}  // namespace pdiff
