#include "runtime/ops/core/program.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "runtime/ops/core/evaluate.h"

namespace pdiff {
namespace {

constexpr int64_t kFoldLimit = 8192;  // elements: shapes, biases and scales fold, while planning stays quick

/// The instructions that the buffers need and that have not run, in order.
std::set<int32_t> pending_producers(const Program& program, std::vector<ValueId> buffers) {
  std::set<int32_t> pending;
  while (!buffers.empty()) {
    const ValueId buffer = buffers.back();
    buffers.pop_back();
    if (program.known.tensors[buffer].defined()) continue;
    const ValueRecord& record = program.values[buffer];
    if (record.producer < 0 || !(record.fixed || program.read_computes)) throw NeedsValue{};
    if (!pending.insert(record.producer).second) continue;
    for (const ValueId input : program.instructions[record.producer].inputs) {
      if (input != kNoValue) buffers.push_back(program.values[input].buffer);
    }
  }
  return pending;
}

}  // namespace

bool Program::is_whole_buffer(ValueId value) const {
  const ValueRecord& record = values[value];
  return record.size == buffer_of(value).size && record.layout.is_dense();
}

Value Program::add_buffer(TensorType type) {
  const int64_t size = element_count(type.shape);
  const auto id = static_cast<ValueId>(values.size());
  values.push_back({.dtype = type.dtype,
                    .layout = Layout::dense(std::move(type.shape)),
                    .size = size,
                    .buffer = id,
                    .node = current_node});
  known.tensors.resize(values.size());
  known.losses.resize(values.size());
  return {*this, id};
}

Value Program::add_known(Tensor tensor, bool fixed) {
  const Value value = add_buffer(tensor.type());
  values.back().fixed = fixed;
  values.back().weight = fixed && tensor.size() > kFoldLimit;
  known.tensors[value.id()] = std::move(tensor);
  return value;
}

Value Program::add_view(ValueId buffer, Layout layout) {
  const int64_t size = element_count(layout.shape);
  if (size == 0) return add_known(Tensor(values[buffer].dtype, std::move(layout.shape)), true);
  values.push_back({.dtype = values[buffer].dtype, .layout = std::move(layout), .size = size, .buffer = buffer});
  return {*this, static_cast<ValueId>(values.size() - 1)};
}

Value Program::add_same_view(ValueId view, ValueId of) {
  Layout layout = values[view].layout;
  layout.offset += values[of].layout.offset;
  return add_view(values[of].buffer, std::move(layout));
}

std::vector<Value> Program::emit(Instruction instruction, std::vector<TensorType> outputs) {
  std::vector<Value> results;
  if (std::ranges::all_of(outputs, [](const TensorType& t) { return element_count(t.shape) == 0; })) {
    for (TensorType& type : outputs) results.push_back(add_known(Tensor(type.dtype, std::move(type.shape)), true));
    return results;
  }
  bool fixed = true;
  bool weight = false;
  bool folds = simplify;
  for (const ValueId input : instruction.inputs) {
    if (input == kNoValue) continue;
    fixed &= buffer_of(input).fixed;
    weight |= buffer_of(input).weight;
    folds &= values[input].size <= kFoldLimit && known.tensors[values[input].buffer].defined();
  }
  for (TensorType& type : outputs) {
    results.push_back(add_buffer(std::move(type)));
    instruction.outputs.push_back(results.back().id());
    values.back().fixed = fixed;
    values.back().weight = fixed && weight;
    folds &= values.back().size <= kFoldLimit;
  }
  instruction.node = current_node;
  if (folds) {
    evaluate(*this, instruction, known);
    return results;
  }
  for (const ValueId output : instruction.outputs) values[output].producer = static_cast<int32_t>(instructions.size());
  instructions.push_back(std::move(instruction));
  return results;
}

std::vector<Tensor> read_all(Program& program, const std::vector<Value>& values) {
  std::vector<ValueId> wanted;
  wanted.reserve(values.size());
  for (const Value value : values) wanted.push_back(program.values[value.id()].buffer);
  const std::set<int32_t> pending = pending_producers(program, wanted);

  std::map<ValueId, int32_t> last_reader;  // of the buffers that are made only on the way
  for (const int32_t index : pending) {
    for (const ValueId input : program.instructions[index].inputs) {
      if (input != kNoValue && pending.contains(program.buffer_of(input).producer)) {
        last_reader[program.values[input].buffer] = index;
      }
    }
  }
  for (const ValueId buffer : wanted) last_reader.erase(buffer);
  for (const int32_t index : pending) {
    const Instruction& instruction = program.instructions[index];
    evaluate(program, instruction, program.known);
    for (const ValueId input : instruction.inputs) {
      const auto last = input == kNoValue ? last_reader.end() : last_reader.find(program.values[input].buffer);
      if (last != last_reader.end() && last->second == index) program.known.tensors[last->first] = {};
    }
  }
  for (const ValueId buffer : wanted) program.values[buffer].producer = -1;

  std::vector<Tensor> tensors;
  tensors.reserve(values.size());
  for (const Value value : values) tensors.push_back(tensor_of(program, program.known, value.id()));
  return tensors;
}

}  // namespace pdiff
