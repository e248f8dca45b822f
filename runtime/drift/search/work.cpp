#include "runtime/drift/search/work.h"

#include <algorithm>

#include "runtime/ops/core/lowering.h"
#include "runtime/ops/core/program.h"
#include "runtime/precision/stored_tensors.h"

namespace pdiff::searching {
namespace {

/// A multiply and an add for each term of a product, and otherwise one operation for each value.
double flops_of(const Program& program, const Instruction& instruction) {
  const ValueRecord& result = program.values[instruction.outputs.front()];
  if (!is_float(result.dtype) || instruction.kind == Instruction::Kind::load ||
      instruction.kind == Instruction::Kind::concat) {
    return 0;
  }
  if (instruction.kind == Instruction::Kind::matmul) {
    return 2 * double(result.size) * double(program.values[instruction.inputs[0]].layout.shape.back());
  }
  return double(instruction.needs_whole_rows() ? program.values[instruction.inputs[0]].size : result.size);
}

}  // namespace

Work count_work(const Graph& graph, const std::vector<Tensor>& inputs) {
  Program program;
  program.simplify = false;
  program.read_computes = true;
  Lowering lowering(program, graph);
  for (size_t i = 0; i < inputs.size(); ++i) lowering.bind_input(graph.inputs[i], program.add_known(inputs[i], false));
  const auto floats_in = [&](const std::string& name) {
    const Value value = lowering.lookup(name).value;
    return is_float(value.dtype()) ? double(value.size()) : 0;
  };

  Work work;
  for (const Node& node : graph.nodes) {
    const size_t first = program.instructions.size();
    lowering.lower(node);
    Work::OfNode& own = work.nodes.emplace_back();
    for (size_t i = first; i < program.instructions.size(); ++i)
      own.flops += flops_of(program, program.instructions[i]);
    for (const std::string& name : data_read_by(node)) own.values += floats_in(name);
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      own.values += floats_in(name);
      const TypedValue output = lowering.lookup(name);
      if (output.declared == DType::f32) work.sizes[name] = output.value.size();
    }
    if (first == program.instructions.size()) own.values = 0;
    work.total.flops += own.flops;
    work.total.values += own.values;
  }
  return work;
}

}  // namespace pdiff::searching
