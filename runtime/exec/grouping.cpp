// A group stays open until something outside it reads one of its values. Joining and merging only open groups can
// never make a cycle.

#include "runtime/exec/grouping.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/ops/core/tile_program.h"

namespace pdiff {
namespace {

class Grouper {
 public:
  explicit Grouper(const Program& program) : program_(program), open_group_of_(program.instructions.size(), -1) {}

  void add(int32_t index, bool fuse) {
    const Instruction& instruction = program_.instructions[index];
    std::vector<int> sources = open_sources(instruction);
    if (!instruction.runs_on_tiles()) {
      for (const int source : sources) close(source);
      return;
    }
    TileGroup group{{index},
                    domain_size(program_, instruction),
                    common_run(program_, instruction),
                    instruction.needs_whole_rows() ? row_length(program_, instruction) : 0};
    std::ranges::stable_sort(sources, [&](int a, int b) { return groups_[a].size > groups_[b].size; });
    for (const int source : sources) {
      const bool joins = fuse && group.size == domain_size(program_, instruction) && reads_in_step(instruction, source);
      if (!joins || !absorb(group, groups_[source])) close(source);
    }
    for (const int32_t member : group.members) open_group_of_[member] = static_cast<int>(groups_.size());
    groups_.push_back(std::move(group));
  }

  std::vector<TileGroup> finish() {
    std::erase_if(groups_, [](const TileGroup& group) { return group.members.empty(); });
    for (TileGroup& group : groups_) std::ranges::sort(group.members);
    return std::move(groups_);
  }

 private:
  int open_group_making(ValueId value) const {
    const int32_t producer = value == kNoValue ? -1 : program_.buffer_of(value).producer;
    return producer < 0 ? -1 : open_group_of_[producer];
  }

  std::vector<int> open_sources(const Instruction& instruction) const {
    std::vector<int> sources;
    for (const ValueId input : instruction.inputs) {
      const int source = open_group_making(input);
      if (source >= 0 && !std::ranges::contains(sources, source)) sources.push_back(source);
    }
    return sources;
  }

  void close(int group) {
    for (const int32_t member : groups_[group].members) open_group_of_[member] = -1;
  }

  /// Whether the value repeats each element of a reduction's result along its row.
  bool spreads_over_rows(ValueId value, const TileGroup& group) const {
    const ValueRecord& record = program_.values[value];
    const int64_t rows = program_.buffer_of(value).size;
    if (record.size != group.size || rows * group.row_length != group.size) return false;
    const Layout walk = record.layout.collapsed();
    const Layout spread = Layout{{rows, group.row_length}, {1, 0}}.collapsed();
    return walk.offset == 0 && walk.shape == spread.shape && walk.strides == spread.strides;
  }

  /// Whether the instruction needs, of the group's values, only the tile at hand.
  bool reads_in_step(const Instruction& instruction, int source) const {
    return std::ranges::all_of(instruction.inputs, [&](ValueId input) {
      return open_group_making(input) != source || program_.is_whole_buffer(input) ||
             spreads_over_rows(input, groups_[source]);
    });
  }

  static bool absorb(TileGroup& group, TileGroup& source) {
    if (group.members.size() + source.members.size() > TileProgram::kMaxLength) return false;
    TileGroup merged{{}, source.size, source.run, source.row_length};
    if (group.size == source.size) {
      merged.run = std::gcd(group.run, source.run);
      if (group.row_length != 0 && !merged.accepts_rows_of(group.row_length)) return false;
      merged.row_length = std::max(group.row_length, source.row_length);
      if (merged.row_length != 0 && !merged.accepts_rows_of(merged.row_length)) return false;
    } else if (group.members.size() > 1 || group.row_length != 0 || group.size * source.row_length != source.size) {
      return false;  // only a pointwise instruction on a reduction's result may be smaller than its group
    }
    merged.members = std::exchange(source.members, {});
    merged.members.insert(merged.members.end(), group.members.begin(), group.members.end());
    group = std::move(merged);
    return true;
  }

  const Program& program_;
  std::vector<int> open_group_of_;  // by instruction
  std::vector<TileGroup> groups_;
};

}  // namespace

std::vector<TileGroup> group_tile_instructions(const Program& program, const std::vector<int32_t>& live, bool fuse) {
  Grouper grouper(program);
  for (const int32_t index : live) grouper.add(index, fuse);
  return grouper.finish();
}

}  // namespace pdiff
