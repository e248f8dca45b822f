#include "runtime/exec/step.h"

#include <algorithm>

#include "kernels/attention.h"
#include "runtime/ops/core/evaluate.h"

namespace pdiff {
namespace {

using kernels::Block;
using kernels::ConstMatrix;
using kernels::Matrix;

constexpr int64_t kPartElements = 1 << 18;   // a few such tensors of each run stay in the last-level cache
constexpr int64_t kAttentionPartRows = 384;  // enough to pay for packing the keys and values again

Part start_part(const Program& program, const Step& step, Frame& frame, int64_t begin, int64_t unit) {
  const int64_t total = step.chain->size();
  if (step.writes_in_part.empty()) return {0, total, total};
  const int64_t end = std::min(total, begin + std::max<int64_t>(1, kPartElements / unit) * unit);
  for (const ValueId value : step.writes_in_part) {
    frame.tensors[value] = Tensor(DType::f32, {(end - begin) / (total / program.values[value].size)});
  }
  return {begin, end, total};
}

void run_matmul(const Program& program, const Step& step, Frame& frame) {
  const Instruction& matmul = *step.instruction;
  const bool transposed = step.weight_chain && program.values[matmul.inputs[1]].layout.strides.back() != 1;
  const auto make_weights = [&](int64_t, Block block, float* scratch) {
    if (transposed) block = {block.col, block.row, block.cols, block.rows};
    step.weight_chain->run_block(frame, block, {scratch, block.cols});
    const ConstMatrix made{scratch, block.cols, 1};
    return transposed ? made.transposed() : made;
  };
  const int64_t m = program.values[matmul.outputs[0]].layout.shape.end()[-2];
  const auto finish = [&](int64_t batch, Block block, Matrix values) {
    block.row += batch * m;
    step.chain->run_block(frame, block, values);
  };
  evaluate_blocks(program, matmul, frame, frame.tensors[step.result],
                  step.weight_chain ? kernels::BlockSource(make_weights) : kernels::BlockSource(),
                  step.chain ? kernels::BlockSink(finish) : kernels::BlockSink());
}

Part run_attention(const Program& program, const Step& step, Frame& frame, int64_t begin) {
  const kernels::Product scores = product_of(program, *step.instruction);
  const kernels::Product values = product_of(program, *step.second_matmul);
  const Part part = start_part(program, step, frame, begin, kAttentionPartRows * scores.n);
  const MatrixStack q(program, frame, step.instruction->inputs[0]);
  const MatrixStack k(program, frame, step.instruction->inputs[1]);
  const MatrixStack v(program, frame, step.second_matmul->inputs[1]);
  const auto weigh = [&](int64_t head, Block block, Matrix rows) {
    block.row += head * scores.m;
    step.chain->run_block(frame, block, rows, part.begin);
  };
  kernels::multiply_chained(
      {scores.batches, scores.m, scores.n, scores.k, values.n, q, k, v, scores.summation, values.summation, weigh},
      part.begin / scores.n, part.end / scores.n, frame.tensors[step.result].values<float>().data());
  return part;
}

}  // namespace

Part run_step(const Program& program, const Step& step, Frame& frame, int64_t begin) {
  const bool alone = !step.chain && !step.weight_chain;
  if (begin == 0) {
    for (const ValueId value : step.reads) frame.tensors[value].will_read();
    for (const ValueId value : step.writes) {
      if (!alone) allocate_buffer(program, frame, value);
    }
  }
  if (step.second_matmul != nullptr) return run_attention(program, step, frame, begin);
  if (step.instruction == nullptr) {
    const Part part = start_part(program, step, frame, begin, step.chain->unit());
    step.chain->run_range(frame, part.begin, part.end);
    return part;
  }
  if (alone) {
    evaluate(program, *step.instruction, frame);
  } else {
    run_matmul(program, step, frame);
  }
  return {};
}

}  // namespace pdiff
