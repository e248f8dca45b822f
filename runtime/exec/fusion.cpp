#include "runtime/exec/fusion.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "runtime/exec/grouping.h"
#include "runtime/ops/core/evaluate.h"

namespace pdiff {
namespace {

using Kind = Instruction::Kind;

template <class T>
void add_once(std::vector<T>& items, const T& item) {
  if (!std::ranges::contains(items, item)) items.push_back(item);
}

class Planner {
 public:
  Planner(const Program& program, const std::vector<Demand>& demands, bool fuse)
      : program_(program),
        demands_(demands),
        fuse_(fuse),
        readers_(program.values.size()),
        group_of_(program.instructions.size(), -1),
        placed_(program.instructions.size()) {
    find_live();
    groups_ = group_tile_instructions(program, live_, fuse);
    for (size_t group = 0; group < groups_.size(); ++group) {
      for (const int32_t member : groups_[group].members) group_of_[member] = static_cast<int>(group);
    }
  }

  std::vector<Step> plan() {
    if (fuse_) {
      for (const int32_t index : live_) try_attention(index);
      // Last first: where a chain reads two products, the later one is still in cache.
      for (auto index = live_.rbegin(); index != live_.rend(); ++index) try_matmul(*index);
    }
    for (const int32_t index : live_) {
      if (placed_[index]) continue;
      Step step;
      if (group_of_[index] < 0) {
        step.instruction = &instruction(index);
        step.writes = step.instruction->outputs;
        include(step, {index});
      } else {
        const TileGroup& group = groups_[group_of_[index]];
        attach_chain(step, group, chain_of(group, group.row_length != 0 ? group.row_length : group.run));
      }
      steps_.push_back(std::move(step));
    }
    std::ranges::sort(steps_, [](const Step& a, const Step& b) { return a.position < b.position; });
    return std::move(steps_);
  }

 private:
  const Instruction& instruction(int32_t index) const { return program_.instructions[index]; }

  void find_live() {
    for (auto index = static_cast<int32_t>(program_.instructions.size()); index-- > 0;) {
      const Instruction& candidate = instruction(index);
      const bool needed = std::ranges::any_of(candidate.outputs, [&](ValueId output) {
        return program_.values[output].producer >= 0 && (demands_[output] != Demand::none || !readers_[output].empty());
      });
      if (!needed) continue;
      live_.push_back(index);
      for (const ValueId input : candidate.inputs) {
        if (input == kNoValue) continue;
        std::vector<int32_t>& readers = readers_[program_.values[input].buffer];
        if (readers.empty() || readers.back() != index) readers.push_back(index);
      }
    }
    std::ranges::reverse(live_);
  }

  TileChain chain_of(const TileGroup& group, int64_t cols) const {
    TileChain chain{.cols = cols};
    for (const int32_t member : group.members) {
      chain.instructions.push_back(&instruction(member));
      const ValueId output = instruction(member).outputs[0];
      const bool leaves =
          std::ranges::any_of(readers_[output], [&](int32_t reader) { return group_of_[reader] != group_of_[member]; });
      if (leaves || demands_[output] == Demand::whole) {
        chain.stored.push_back(output);
      } else if (demands_[output] == Demand::in_parts) {
        chain.stored_in_part.push_back(output);
      }
    }
    return chain;
  }

  /// Notes what the instructions read from outside the step. Their producers come first in a step.
  void include(Step& step, const std::vector<int32_t>& indices) {
    for (const int32_t index : indices) {
      const Instruction& included = instruction(index);
      for (const ValueId input : included.inputs) {
        if (input == kNoValue) continue;
        const int32_t producer = program_.buffer_of(input).producer;
        if (producer < 0 || placed_[producer] != steps_.size() + 1) step.reads.push_back(program_.values[input].buffer);
      }
      placed_[index] = steps_.size() + 1;
      step.position = std::max(step.position, index);
      if (step.node == nullptr || included.takes_epilogue()) step.node = included.node;
    }
    step.label = step.second_matmul != nullptr ? "Attention"
                 : step.instruction != nullptr ? op_of(*step.instruction)
                                               : ops_of(indices);
  }

  static std::string op_of(const Instruction& instruction) {
    return instruction.node != nullptr ? instruction.node->op : "Round";
  }

  std::string ops_of(const std::vector<int32_t>& indices) const {
    std::vector<std::string> ops;
    for (const int32_t index : indices) {
      if (instruction(index).kind != Kind::round) add_once(ops, op_of(instruction(index)));
    }
    if (ops.empty()) return op_of(instruction(indices[0]));
    std::string joined = ops[0];
    for (size_t i = 1; i < ops.size(); ++i) joined += "+" + ops[i];
    return joined;
  }

  void attach_chain(Step& step, const TileGroup& group, const TileChain& chain) {
    step.chain = std::make_shared<const TileProgram>(program_, chain);
    step.writes.insert(step.writes.end(), chain.stored.begin(), chain.stored.end());
    step.writes_in_part = chain.stored_in_part;
    include(step, group.members);
  }

  /// The group that alone reads a float32 product, in step with it.
  const TileGroup* group_after(const Instruction& matmul) const {
    const ValueId product = matmul.outputs[0];
    const ValueRecord& record = program_.values[product];
    if (record.dtype != DType::f32 || demands_[product] == Demand::whole || readers_[product].empty()) return nullptr;
    const int index = group_of_[readers_[product][0]];
    if (index < 0 || placed_[readers_[product][0]]) return nullptr;
    for (const int32_t reader : readers_[product]) {
      if (group_of_[reader] != index) return nullptr;
      for (const ValueId input : instruction(reader).inputs) {
        if (program_.values[input].buffer == product && !program_.is_whole_buffer(input)) return nullptr;
      }
    }
    const TileGroup& group = groups_[index];
    return group.size == record.size && group.accepts_rows_of(record.layout.shape.back()) ? &group : nullptr;
  }

  bool is_plain_matmul(const Instruction& candidate) const {
    return candidate.kind == Kind::matmul && !candidate.patches &&
           candidate.rounded_operands == std::array{kNoValue, kNoValue} &&
           program_.values[candidate.outputs[0]].dtype == DType::f32;
  }

  void try_attention(int32_t index) {
    const Instruction& first = instruction(index);
    if (placed_[index] || !is_plain_matmul(first)) return;
    const TileGroup* group = group_after(first);
    if (group == nullptr || program_.values[first.outputs[0]].weight) return;
    // Without a softmax, products with stored operands are linear layers, which are faster by themselves.
    const bool softmax =
        std::ranges::any_of(group->members, [&](int32_t member) { return instruction(member).kind == Kind::softmax; });
    const auto suits = [&](const Instruction& matmul) {
      return softmax || !program_.buffer_of(matmul.inputs[1]).fixed;
    };
    if (!suits(first)) return;
    const kernels::Product scores = product_of(program_, first);
    TileChain chain = chain_of(*group, scores.n);
    if (chain.stored.size() != 1) return;
    const ValueId weights = chain.stored[0];
    std::vector<int32_t> readers = readers_[weights];
    std::erase_if(readers, [&](int32_t reader) { return group_of_[reader] == group_of_[group->members[0]]; });
    if (demands_[weights] == Demand::whole || readers.size() != 1 || placed_[readers[0]]) return;
    const Instruction& second = instruction(readers[0]);
    if (!is_plain_matmul(second) || !suits(second) || program_.values[second.inputs[1]].buffer == weights) return;
    const kernels::Product values = product_of(program_, second);
    if (!program_.is_whole_buffer(second.inputs[0]) || values.k != scores.n || values.m != scores.m ||
        values.batches != scores.batches) {
      return;
    }
    chain.stored.clear();
    chain.resident_input = first.outputs[0];
    chain.resident_output = weights;
    for (const ValueId inner : {chain.resident_input, weights}) {
      if (demands_[inner] == Demand::in_parts) chain.stored_in_part.push_back(inner);
    }
    Step step{.instruction = &first, .second_matmul = &second, .result = second.outputs[0], .writes = second.outputs};
    include(step, {index});
    attach_chain(step, *group, chain);
    include(step, readers);
    in_attention_.insert({index, readers[0]});
    steps_.push_back(std::move(step));
  }

  /// Whether the instruction reads the buffer only as the one matrix on the right of a product, transposed or not.
  bool reads_as_weight_matrix(int32_t index, ValueId buffer, const TileGroup& group) const {
    const Instruction& reader = instruction(index);
    if (reader.kind != Kind::matmul || reader.patches || in_attention_.contains(index) ||
        program_.values[reader.inputs[0]].buffer == buffer)
      return false;
    const ValueRecord& right = program_.values[reader.inputs[1]];
    const int64_t k = right.layout.shape.end()[-2];
    const int64_t n = right.layout.shape.back();
    const bool transposed = right.layout.strides.back() != 1;
    const bool is_matrix = transposed ? right.layout.strides.back() == k && right.layout.strides.end()[-2] == 1
                                      : right.layout.strides.end()[-2] == n;
    return is_matrix && right.size == k * n && right.size == group.size && group.run % (transposed ? k : n) == 0;
  }

  void try_weight_chain(Step& step) {
    const ValueRecord& right = program_.values[step.instruction->inputs[1]];
    const ValueRecord& buffer = program_.values[right.buffer];
    if (!buffer.weight || buffer.producer < 0 || group_of_[buffer.producer] < 0) return;
    const TileGroup& group = groups_[group_of_[buffer.producer]];
    TileChain chain = chain_of(group, right.layout.shape.end()[right.layout.strides.back() == 1 ? -1 : -2]);
    const std::vector<int32_t>& readers = readers_[right.buffer];
    if (group.row_length != 0 || chain.stored.size() != 1 || !chain.stored_in_part.empty() ||
        demands_[right.buffer] != Demand::none || !std::ranges::all_of(readers, [&](int32_t reader) {
          return reads_as_weight_matrix(reader, right.buffer, group);
        })) {
      return;
    }
    chain.stored.clear();
    chain.resident_output = right.buffer;
    chain.counts_losses = false;  // a block may be packed more than once
    step.weight_chain = std::make_shared<const TileProgram>(program_, chain);
    include(step, group.members);
  }

  void try_matmul(int32_t index) {
    const Instruction& matmul = instruction(index);
    if (placed_[index] || !matmul.takes_epilogue()) return;
    Step step{.instruction = &matmul, .result = matmul.outputs[0]};
    if (matmul.kind == Kind::matmul) try_weight_chain(step);
    include(step, {index});
    const TileGroup* group = group_after(matmul);
    if (group != nullptr && group->row_length == 0 && demands_[step.result] == Demand::none) {
      TileChain chain = chain_of(*group, program_.values[step.result].layout.shape.back());
      if (chain.stored_in_part.empty()) {
        chain.resident_input = step.result;
        step.result = chain.resident_output = chain.stored.back();
        chain.stored.pop_back();
        attach_chain(step, *group, chain);
      }
    }
    step.writes.push_back(step.result);
    steps_.push_back(std::move(step));
  }

  const Program& program_;
  const std::vector<Demand>& demands_;
  bool fuse_;
  std::vector<int32_t> live_;
  std::vector<std::vector<int32_t>> readers_;  // by buffer
  std::vector<TileGroup> groups_;
  std::vector<int> group_of_;   // by instruction
  std::vector<size_t> placed_;  // by instruction: one more than the index of the last step that took it, or 0
  std::unordered_set<int32_t> in_attention_;
  std::vector<Step> steps_;
};

}  // namespace

std::vector<Step> plan_steps(const Program& program, const std::vector<Demand>& demands, bool fuse) {
  return Planner(program, demands, fuse).plan();
}

}  // namespace pdiff
