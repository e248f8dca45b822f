// Decides where each value of a chain lies and how large a tile is.

#include <algorithm>
#include <numeric>
#include <set>

#include "runtime/ops/core/tile_program.h"

namespace pdiff {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t kTileElements = 2048;   // three or four live tiles fill a 32 KiB first-level cache
constexpr int64_t kTransposingRows = 16;  // one cache line of each column that is read

using std::ranges::contains;

}  // namespace

int64_t domain_size(const Program& program, const Instruction& instruction) {
  return program.values[instruction.inputs[0]].size;
}

int64_t row_length(const Program& program, const Instruction& instruction) {
  return program.values[instruction.inputs[0]].layout.shape.back();
}

int64_t common_run(const Program& program, const Instruction& instruction) {
  int64_t run = domain_size(program, instruction);
  for (const ValueId input : instruction.inputs) {
    const Layout& layout = program.values[input].layout;
    if (!layout.is_dense()) run = std::gcd(run, layout.collapsed().shape.back());
  }
  return run;
}

class TileProgram::Compiler {
 public:
  Compiler(const Program& program, const TileChain& chain, TileProgram& result)
      : program_(program), chain_(chain), result_(result) {}

  void compile() {
    for (const Instruction* instruction : chain_.instructions) {
      result_.size_ = std::max(result_.size_, domain_size(program_, *instruction));
    }
    if (chain_.resident_input != kNoValue) {
      homes_.emplace_back(chain_.resident_input, add({.kind = Place::Kind::resident}));
      if (contains(chain_.stored_in_part, chain_.resident_input)) copy(0, home_for(chain_.resident_input));
    }
    for (size_t index = 0; index < chain_.instructions.size(); ++index) compile_instruction(index);
    // Only now, because instructions after the one that made it may still have read the resident input.
    if (chain_.resident_output != kNoValue) {
      const int home = home_of(chain_.resident_output);
      if (place(home).kind != Place::Kind::resident) copy(home, add({.kind = Place::Kind::resident}));
    }
    fuse_operations();
    choose_tile();
    assign_scratch();
  }

 private:
  Place& place(int index) { return result_.places_[index]; }

  int add(Place place) {
    result_.places_.push_back(std::move(place));
    return static_cast<int>(result_.places_.size() - 1);
  }

  int copy(int from, int to) {
    result_.operations_.push_back({nullptr, {from, from, from, from}, to});
    return to;
  }

  int home_of(ValueId buffer) const {
    const auto home = std::ranges::find_if(homes_, [&](const auto& h) { return h.first == buffer; });
    return home == homes_.end() ? -1 : home->second;
  }

  int add_buffer_place(Place::Kind kind, ValueId value) {
    const ValueRecord& record = program_.values[value];
    Place place{kind, record.size != result_.size_, 0, record.buffer, record.dtype, record.layout.collapsed(), 1};
    if (!place.per_row) {
      place.col_stride = place.rows.strides.back();
      place.rows.shape.back() /= chain_.cols;
      place.rows.strides.back() *= chain_.cols;
      place.rows = place.rows.collapsed();
    }
    return add(std::move(place));
  }

  int home_for(ValueId output) {
    if (contains(chain_.stored, output)) return add_buffer_place(Place::Kind::buffer, output);
    if (contains(chain_.stored_in_part, output)) return add_buffer_place(Place::Kind::part_buffer, output);
    return add({.per_row = program_.values[output].size != result_.size_});
  }

  /// A place from which the instruction's kernel can read the value.
  int operand(const Instruction& instruction, size_t index) {
    const ValueId value = instruction.inputs[index];
    const int home = home_of(program_.values[value].buffer);
    const int source = home >= 0 ? home : add_buffer_place(Place::Kind::buffer, value);
    const bool per_row = program_.values[value].size != result_.size_;
    int64_t stride = place(source).col_stride;
    if (place(source).per_row) {
      const bool in_buffer = place(source).kind != Place::Kind::scratch;
      stride = !per_row ? 0 : in_buffer ? place(source).rows.strides.back() : 1;
    }
    const bool repeats = instruction.kind == Kind::binary || instruction.kind == Kind::select ||
                         (instruction.kind == Kind::clamp && index > 0);
    const bool readable = instruction.kind == Kind::load || stride == 1 || (stride == 0 && repeats);
    return readable ? source : copy(source, add({.per_row = per_row}));
  }

  bool resident_is_read_after(size_t index) const {
    return std::any_of(chain_.instructions.begin() + index + 1, chain_.instructions.end(), [&](const Instruction* i) {
      return std::ranges::any_of(i->inputs,
                                 [&](ValueId input) { return program_.values[input].buffer == chain_.resident_input; });
    });
  }

  void compile_instruction(size_t index) {
    const Instruction& instruction = *chain_.instructions[index];
    Operation operation{instruction.kind == Kind::load ? nullptr : &instruction};
    for (size_t i = 0; i < operation.inputs.size(); ++i) {
      operation.inputs[i] = i < instruction.inputs.size() ? operand(instruction, i) : operation.inputs[0];
    }
    const ValueId output = instruction.outputs[0];
    const bool in_place =
        output == chain_.resident_output && !contains(chain_.stored_in_part, output) && !resident_is_read_after(index);
    operation.output = in_place ? add({.kind = Place::Kind::resident}) : home_for(output);
    homes_.emplace_back(output, operation.output);
    result_.operations_.push_back(operation);
  }

  /// Joins a binary operation with the rounding after it and then with a scaling, and a bias with the clamp after it,
  /// where nothing else reads between them.
  void fuse_operations() {
    std::vector<Operation>& operations = result_.operations_;
    std::vector<int> readers(result_.places_.size());
    for (const Operation& operation : operations) {
      for (const int input : std::set(operation.inputs.begin(), operation.inputs.end())) ++readers[input];
    }
    const auto follows = [&](const Operation& first, const Operation& second, Kind kind) {
      const Place& between = place(first.output);
      return second.instruction != nullptr && second.instruction->kind == kind && second.inputs[0] == first.output &&
             between.kind == Place::Kind::scratch && !between.per_row && readers[first.output] == 1;
    };
    const auto streams = [&](int index) { return !place(index).per_row && place(index).col_stride == 1; };
    std::vector<Operation> fused;
    for (const Operation& next : operations) {
      Operation* last = fused.empty() ? nullptr : &fused.back();
      const bool is_open =
          last != nullptr && last->instruction != nullptr && last->instruction->kind == Kind::binary && !last->scaled;
      if (is_open && last->rounding == nullptr && follows(*last, next, Kind::round)) {
        last->rounding = next.instruction;
      } else if (is_open && last->rounding != nullptr && last->instruction->binary == BinaryOp::div &&
                 follows(*last, next, Kind::binary) && next.instruction->binary == BinaryOp::mul &&
                 place(next.inputs[1]).col_stride == 0) {
        last->inputs[2] = next.inputs[1];
        last->scaled = true;
      } else if (is_open && last->rounding == nullptr && last->instruction->binary == BinaryOp::add &&
                 follows(*last, next, Kind::clamp) && streams(last->inputs[0]) && !streams(last->inputs[1])) {
        last->inputs = {last->inputs[0], next.inputs[1], next.inputs[2], last->inputs[1]};
        last->instruction = next.instruction;
        last->shifted = true;
      } else {
        fused.push_back(next);
        continue;
      }
      last->output = next.output;
    }
    operations = std::move(fused);
  }

  void choose_tile() {
    const bool whole_rows =
        std::ranges::any_of(chain_.instructions, [](const Instruction* i) { return i->needs_whole_rows(); });
    const bool transposes = std::ranges::any_of(
        result_.places_, [](const Place& p) { return p.col_stride > 1 && p.rows.strides.back() == 1; });
    const int64_t least_rows = transposes ? kTransposingRows : 1;
    const int64_t cols = whole_rows ? chain_.cols : std::min(chain_.cols, kTileElements / least_rows);
    result_.tile_ = {std::min(result_.size_ / chain_.cols, std::max(least_rows, kTileElements / cols)), cols};
    result_.unit_ = whole_rows || transposes || cols == chain_.cols ? chain_.cols * least_rows : kTileElements;
  }

  /// A value's scratch tile is free from its last reader on, so most instructions run in place.
  void assign_scratch() {
    const std::vector<Operation>& operations = result_.operations_;
    std::vector<size_t> last_use(result_.places_.size());
    for (size_t index = 0; index < operations.size(); ++index) {
      for (const int input : operations[index].inputs) last_use[input] = index;
    }
    std::array<std::vector<int64_t>, 2> idle;  // whole tiles, and those of one element a row
    for (size_t index = 0; index < operations.size(); ++index) {
      for (const int input : operations[index].inputs) {
        if (place(input).kind != Place::Kind::scratch || last_use[input] != index) continue;
        idle[place(input).per_row].push_back(place(input).scratch_offset);
        last_use[input] = operations.size();
      }
      Place& output = place(operations[index].output);
      if (output.kind != Place::Kind::scratch) continue;
      std::vector<int64_t>& offsets = idle[output.per_row];
      if (offsets.empty()) {
        constexpr int64_t kLine = 16;
        offsets.push_back(result_.scratch_size_);
        result_.scratch_size_ += (result_.tile_.rows * (output.per_row ? 1 : result_.tile_.cols) / kLine + 1) * kLine;
      }
      output.scratch_offset = offsets.back();
      offsets.pop_back();
    }
  }

  const Program& program_;
  const TileChain& chain_;
  TileProgram& result_;
  std::vector<std::pair<ValueId, int>> homes_;  // the place of each value that the chain makes
};

TileProgram::TileProgram(const Program& program, const TileChain& chain)
    : cols_(chain.cols), counts_losses_(chain.counts_losses) {
  Compiler(program, chain, *this).compile();
}

}  // namespace pdiff
