#include "runtime/ops/core/evaluate.h"

#include <utility>

#include "runtime/ops/core/tile_program.h"

namespace pdiff {
namespace {

using kernels::Block;
using kernels::ConstMatrix;

void evaluate_tiles(const Program& program, const Instruction& instruction, Frame& frame) {
  const ValueId output = instruction.outputs[0];
  const int64_t cols =
      instruction.needs_whole_rows() ? row_length(program, instruction) : common_run(program, instruction);
  const TileProgram tiles(program, {.instructions = {&instruction}, .cols = cols, .stored = {output}});
  allocate_buffer(program, frame, output);
  tiles.run_range(frame, 0, tiles.size());
}

void evaluate_concat(const Program& program, const Instruction& instruction, Frame& frame) {
  Tensor& result = allocate_buffer(program, frame, instruction.outputs[0]);
  Layout target = Layout::dense(result.shape());
  for (const ValueId input : instruction.inputs) {
    const ValueRecord& part = program.values[input];
    target.shape = part.layout.shape;
    copy_elements(part.dtype, frame.tensors[part.buffer].bytes(), part.layout, result.bytes(), target);
    target.offset += target.shape[instruction.axis] * target.strides[instruction.axis];
  }
}

std::vector<Tensor> inputs_of(const Program& program, const Instruction& instruction, const Frame& frame) {
  std::vector<Tensor> inputs;
  inputs.reserve(instruction.inputs.size());
  for (const ValueId id : instruction.inputs)
    inputs.push_back(id == kNoValue ? Tensor{} : tensor_of(program, frame, id));
  return inputs;
}

void evaluate_computation(const Program& program, const Instruction& instruction, Frame& frame) {
  const std::vector<Tensor> inputs = inputs_of(program, instruction, frame);
  std::vector<Tensor> outputs;
  outputs.reserve(instruction.outputs.size());
  for (const ValueId id : instruction.outputs)
    outputs.emplace_back(program.values[id].dtype, program.values[id].layout.shape);
  instruction.computation(inputs, outputs);
  for (size_t i = 0; i < outputs.size(); ++i) frame.tensors[instruction.outputs[i]] = std::move(outputs[i]);
}

void multiply_and_count(const Program& program, const Instruction& matmul, kernels::Product product, Frame& frame,
                        Tensor& result, kernels::BlockSink epilogue) {
  std::array<kernels::LossCounts, 2> losses;
  const auto rounding = [&](int side) -> kernels::OperandRounding {
    if (matmul.rounded_operands[side] == kNoValue) return {};
    return {program.values[matmul.rounded_operands[side]].exact_in, frame.losses.empty() ? nullptr : &losses[side]};
  };
  product.a_rounding = rounding(0);
  product.b_rounding = rounding(1);
  if (result.dtype() == DType::i64) {
    kernels::multiply(product, result.values<int64_t>().data());
  } else {
    kernels::multiply(product, result.values<float>().data(), epilogue);
  }
  for (const int side : {0, 1}) {
    const ValueId weight = matmul.rounded_operands[side];
    if (weight == kNoValue || frame.losses.empty()) continue;
    // Other batches, and other products, round the same weight again.
    const int64_t repeats = program.values[matmul.inputs[side]].size / program.values[weight].size;
    frame.losses[weight] = {losses[side].clipped / repeats, losses[side].flushed / repeats};
  }
}

}  // namespace

void evaluate(const Program& program, const Instruction& instruction, Frame& frame) {
  switch (instruction.kind) {
    case Instruction::Kind::matmul:
    case Instruction::Kind::blocks:
      return evaluate_blocks(program, instruction, frame, allocate_buffer(program, frame, instruction.outputs[0]));
    case Instruction::Kind::concat: return evaluate_concat(program, instruction, frame);
    case Instruction::Kind::compute: return evaluate_computation(program, instruction, frame);
    default: return evaluate_tiles(program, instruction, frame);
  }
}

Tensor& allocate_buffer(const Program& program, Frame& frame, ValueId buffer) {
  return frame.tensors[buffer] = Tensor(program.values[buffer].dtype, program.values[buffer].layout.shape);
}

Tensor tensor_of(const Program& program, const Frame& frame, ValueId value) {
  const ValueRecord& record = program.values[value];
  return record.buffer == value ? frame.tensors[value] : materialize(frame.tensors[record.buffer], record.layout);
}

MatrixStack::MatrixStack(const Program& program, const Frame& frame, ValueId value)
    : data_(frame.tensors[program.values[value].buffer].values<float>().data()),
      batches_(program.values[value].layout),
      row_stride_(batches_.strides.end()[-2]),
      col_stride_(batches_.strides.back()) {
  batches_.shape.resize(batches_.shape.size() - 2);
  batches_.strides.resize(batches_.shape.size());
}

kernels::Product product_of(const Program& program, const Instruction& matmul) {
  const ValueRecord& result = program.values[matmul.outputs[0]];
  const int64_t m = result.layout.shape.end()[-2];
  const int64_t n = result.layout.shape.back();
  const int64_t k = program.values[matmul.inputs[0]].layout.shape.back();
  return {.batches = result.size / (m * n), .m = m, .n = n, .k = k, .summation = matmul.summation};
}

void evaluate_blocks(const Program& program, const Instruction& instruction, Frame& frame, Tensor& result,
                     kernels::BlockSource right, kernels::BlockSink epilogue) {
  if (instruction.kind == Instruction::Kind::blocks) {
    return instruction.block_computation(inputs_of(program, instruction, frame), result.values<float>().data(),
                                         epilogue);
  }
  const Instruction& matmul = instruction;
  const MatrixStack a(program, frame, matmul.inputs[0]);
  const auto left = [&](int64_t batch, Block block, float*) { return a(batch).at(block.row, block.col); };
  const auto multiply_by = [&](kernels::BlockSource source) {
    kernels::Product product = product_of(program, matmul);
    product.a = left;
    product.b = source;
    multiply_and_count(program, matmul, product, frame, result, epilogue);
  };
  if (right) return multiply_by(right);
  if (matmul.patches) {
    const Tensor source = tensor_of(program, frame, matmul.inputs[1]);
    return multiply_by([&](int64_t batch, Block block, float* scratch) {
      return matmul.patches(source.values<float>().data(), batch, block, scratch);
    });
  }
  const MatrixStack b(program, frame, matmul.inputs[1]);
  multiply_by([&](int64_t batch, Block block, float*) -> ConstMatrix { return b(batch).at(block.row, block.col); });
}

}  // namespace pdiff
