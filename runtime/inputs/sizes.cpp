#include "runtime/inputs/sizes.h"

#include <algorithm>

#include "runtime/graph/error.h"
#include "runtime/inputs/size_formula.h"
#include "runtime/ops/core/lowering.h"

namespace pdiff {
namespace {

// Positions must be large before rounding their angles does harm.
constexpr int64_t kSequence = 512;
// A speech synthesizer makes a thousand samples and more of each token.
constexpr int64_t kSentence = 48;
constexpr int64_t kTokensPerPastToken = 16;

/// Where inputs disagree about a shared axis, the earlier kind wins.
enum class Kind { fixed, batch, sequence, image, audio, past, total };

struct Axis {
  Kind kind;
  int64_t size = 1;
  bool counts_tokens = false;
};

/// Sizes to try where the first choice does not fit. A size of 1 broadcasts and so fits by accident: it comes last.
std::vector<int64_t> alternatives(Kind kind) {
  if (kind == Kind::sequence) return {256, 128, 64, 32, 16, 8, 77, 1024, 1500, 3000, 2048, 4096, 4, 2, 1};
  if (kind == Kind::image) return {224, 256, 384, 512, 128, 64, 32, 16, 8, 96, 112, 28, 299, 336, 448, 518, 640, 1024};
  if (kind == Kind::audio) return {16384, 24000, 48000, 4096, 1024, 576, 512};
  return {0};
}

Axis classify(const ValueInfo& input, const InputRole& role, size_t axis, bool has_cache) {
  const std::vector<Dim>& dims = input.dims.value();
  const std::string& name = dims[axis].name;
  const bool is_last = axis + 1 == dims.size();
  for (const auto& [place, size] : role.sizes) {
    if (place == static_cast<int64_t>(axis) || (place == -1 && is_last)) return {Kind::fixed, size};
  }
  const bool is_per_item = role.role == Role::angle || role.role == Role::length || role.role == Role::positive;
  const bool is_called_length = mentions(name, {"seq", "len", "time", "frame", "token", "past", "total", "sample"});
  if (mentions(name, {"batch"}) || (axis == 0 && !is_called_length && (!is_last || is_per_item))) return {Kind::batch};
  if (mentions(name, {"channel"})) return {Kind::fixed, 3};

  const bool is_mask = role.role == Role::mask || role.role == Role::block_mask;
  const bool is_own_history = !mentions(input.name, {"encoder", "cross"});
  if (role.role == Role::cache && is_own_history) return {Kind::past, kSequence / kTokensPerPastToken};
  if (is_mask && is_last && has_cache && is_own_history) return {Kind::total};
  if (role.is_waveform && is_last) return {Kind::audio, 16000};
  const auto free_axes = std::count_if(dims.begin() + 1, dims.end(), [](const Dim& dim) { return !dim.size; });
  if (mentions(name, {"height", "width"}) ||
      (role.role == Role::data && dims.size() >= 4 && free_axes >= 2 && !is_called_length)) {
    // Pixels have 1 or 3 channels. More are latents or features, whose grid is coarser.
    const int64_t channels = dims.size() < 3 ? 1 : dims[1].size.value_or(role.sizes.contains(1) ? role.sizes.at(1) : 3);
    return {Kind::image, dims.size() > 4 ? 16 : channels <= 3 || dims.back().size == 3 ? 224 : 32};
  }
  if (dims.size() > 4) return {Kind::image, 16};  // the frames of a video
  return {Kind::sequence, kSequence, !is_float(input.dtype)};
}

class SizeSearch {
 public:
  SizeSearch(const JobInputs& job, const std::vector<InputRole>& roles, const Sizes& given) : job_(job), roles_(roles) {
    const bool has_cache = first_with({Role::cache}) != nullptr;
    Sizes named;
    for (size_t i = 0; i < job.inputs.size(); ++i) {
      const ValueInfo& input = job.inputs[i];
      for (size_t axis = 0; input.dims && axis < input.dims->size(); ++axis) {
        if ((*input.dims)[axis].size) continue;
        const std::string name = axis_name(input, axis);
        const Axis found =
            given.contains(name) ? Axis{Kind::fixed, given.at(name)} : classify(input, roles[i], axis, has_cache);
        Axis& known = axes_.try_emplace(name, found).first->second;
        const bool counts_tokens = known.counts_tokens || found.counts_tokens;
        if (found.kind < known.kind) known = found;
        known.counts_tokens = counts_tokens;
        named[name] = kSequence;
      }
    }
    for (auto& [name, axis] : axes_) {
      if (axis.kind != Kind::fixed && axis.kind != Kind::total && evaluate_size(name, named)) formulas_.push_back(name);
    }
    for (const std::string& name : formulas_) axes_.erase(name);
  }

  ChosenSizes run() {
    if (has(Kind::sequence) || has(Kind::image) || has(Kind::audio) || has(Kind::past)) search();
    ChosenSizes chosen = resolve(axes_);
    chosen.is_sentence = is_sentence_;
    chosen.is_short = !is_sentence_ && std::ranges::any_of(axes_, [](const auto& entry) {
      return entry.second.kind == Kind::sequence && entry.second.size < kSequence;
    });
    return chosen;
  }

 private:
  using Axes = std::map<std::string, Axis>;

  bool has(Kind kind) const {
    return std::ranges::any_of(axes_, [&](const auto& entry) { return entry.second.kind == kind; });
  }

  const ValueInfo* first_with(std::initializer_list<Role> wanted) const {
    for (const Role role : wanted) {
      for (size_t i = 0; i < roles_.size(); ++i) {
        const ValueInfo& input = job_.inputs[i];
        const bool has_tokens = input.dims && input.dims->size() >= (role == Role::index ? 1 : 2);
        if (roles_[i].role == role && has_tokens && !mentions(input.name, {"encoder", "cross"})) return &input;
      }
    }
    return nullptr;
  }

  /// Adds the sizes that follow from the others.
  ChosenSizes resolve(const Axes& axes) const {
    ChosenSizes chosen;
    for (const auto& [name, axis] : axes) chosen.sizes[name] = axis.size;
    if (const ValueInfo* tokens = first_with({Role::index, Role::position, Role::data})) {
      const Shape shape = shape_of(*tokens, chosen.sizes);
      chosen.sequence = is_float(tokens->dtype) ? shape[std::min<size_t>(1, shape.size() - 1)] : shape.back();
    }
    if (const ValueInfo* cache = first_with({Role::cache})) {
      const std::vector<Dim>& dims = *cache->dims;
      const auto free = std::find_if(dims.rbegin(), dims.rend() - 1, [](const Dim& dim) { return !dim.size; });
      const size_t axis = free != dims.rend() - 1 ? dims.rend() - free - 1 : dims.size() - 2;
      chosen.past = shape_of(*cache, chosen.sizes)[axis];
    }
    element_count(Shape{chosen.past, chosen.sequence});
    for (const auto& [name, axis] : axes) {
      if (axis.kind == Kind::total) chosen.sizes[name] = chosen.past + chosen.sequence;
    }
    for (const std::string& name : formulas_) chosen.sizes[name] = evaluate_size(name, chosen.sizes).value_or(1);
    return chosen;
  }

  bool positions_fit(const Axes& axes, const ChosenSizes& chosen) const {
    const bool any_counts = std::ranges::any_of(axes, [](const auto& e) { return e.second.counts_tokens; });
    for (const auto& [name, axis] : axes) {
      const bool is_limited = axis.kind == Kind::sequence && (axis.counts_tokens || !any_counts);
      if (is_limited && chosen.past + axis.size > position_limit_) return false;
    }
    for (size_t i = 0; i < roles_.size(); ++i) {
      if (roles_[i].role != Role::position || !roles_[i].limit) continue;
      if (has(Kind::sequence) || has(Kind::past)) {
        const Shape shape = shape_of(job_.inputs[i], chosen.sizes);
        if (chosen.past + (shape.empty() ? 1 : shape.back()) > *roles_[i].limit) return false;
      }
    }
    return true;
  }

  /// Keeps the trial if every model takes it.
  bool accept(const Axes& trial) {
    try {
      const ChosenSizes chosen = resolve(trial);
      if (!positions_fit(trial, chosen)) return false;
      for (size_t m = 0; m < job_.models.size(); ++m) {
        const Graph& graph = job_.models[m]->graph;
        std::vector<TensorType> types;
        for (size_t i = 0; i < graph.inputs.size(); ++i) {
          const ValueInfo& source = job_.inputs[job_.matchings[m].sources[i].value()];
          types.push_back({fed_type(graph.inputs[i].dtype), shape_of(source, chosen.sizes)});
        }
        values_decide_shapes_ = infer_output_types(graph, types).empty();
      }
    } catch (const Error&) {
      return false;
    }
    axes_ = trial;
    return true;
  }

  Axes with_kind(Kind kind, int64_t size) const {
    Axes trial = axes_;
    for (auto& [name, axis] : trial) {
      if (axis.kind == kind) axis.size = size;
      if (axis.kind == Kind::past && kind == Kind::sequence)
        axis.size = std::max<int64_t>(size / kTokensPerPastToken, 1);
    }
    return trial;
  }

  /// Raises the named axes together, from a size that fits to the largest that does, up to `target`.
  void grow(const std::vector<std::string>& names, int64_t target) {
    if (names.empty()) return;
    const auto accept_size = [&](int64_t size) {
      Axes trial = axes_;
      for (const std::string& name : names) trial.at(name).size = size;
      return accept(trial);
    };
    int64_t fits = axes_.at(names.front()).size;
    if (fits >= target || accept_size(target)) return;
    for (int64_t fails = target; fails - fits > 1;) {
      const int64_t middle = (fits + fails) / 2;
      (accept_size(middle) ? fits : fails) = middle;
    }
  }

  std::vector<std::string> names_of_kind(Kind kind) const {
    std::vector<std::string> names;
    for (const auto& [name, axis] : axes_) {
      if (axis.kind == kind) names.push_back(name);
    }
    return names;
  }

  bool find_fit() {
    if (accept(axes_)) return true;
    for (const Kind kind : {Kind::image, Kind::audio, Kind::sequence, Kind::past}) {
      if (!has(kind)) continue;
      for (const int64_t size : alternatives(kind)) {
        if (accept(with_kind(kind, size))) return true;
      }
    }
    return false;
  }

  /// Tokens get durations, which upsampling layers then turn into a waveform.
  bool makes_speech() const {
    const auto is_text = [](const auto& entry) {
      return entry.second.kind == Kind::sequence && entry.second.counts_tokens;
    };
    return values_decide_shapes_ && std::ranges::any_of(axes_, is_text) &&
           std::ranges::any_of(job_.models.front()->graph.nodes,
                               [](const Node& node) { return node.is("ConvTranspose"); });
  }

  /// Where nothing fits, the first choice stays, and the run names the node that refuses it.
  void search() {
    constexpr size_t kMaxGrownAlone = 4;
    for (const Model* model : job_.models) {
      position_limit_ = std::min(position_limit_, position_limit(model->graph).value_or(INT64_MAX));
    }
    if (!find_fit()) return;
    is_sentence_ = makes_speech() && accept(with_kind(Kind::sequence, kSentence));
    if (is_sentence_) return;
    const std::vector<std::string> sequences = names_of_kind(Kind::sequence);
    grow(sequences, kSequence);
    if (sequences.size() > 1 && sequences.size() <= kMaxGrownAlone) {
      for (const std::string& name : sequences) grow({name}, kSequence);
    }
    // A decoder that takes one token at a time reaches large positions only through its cache.
    grow(names_of_kind(Kind::past), kSequence - resolve(axes_).sequence);
  }

  const JobInputs& job_;
  const std::vector<InputRole>& roles_;
  Axes axes_;
  std::vector<std::string> formulas_;
  int64_t position_limit_ = INT64_MAX;
  bool values_decide_shapes_ = false;
  bool is_sentence_ = false;
};

}  // namespace

JobInputs::JobInputs(const std::vector<const Model*>& models) : models(models), inputs(models.at(0)->graph.inputs) {
  for (const Model* model : models) {
    const Matching& matching = matchings.emplace_back(match_inputs(*models.front(), *model));
    for (size_t i = 0; i < matching.sources.size(); ++i) {
      ValueInfo& input = inputs[matching.sources[i].value()];
      const auto& dims = model->graph.inputs[i].dims;
      if (!input.dims) input.dims = dims;
      if (!dims || dims->size() != input.dims->size()) continue;
      for (size_t axis = 0; axis < dims->size(); ++axis) {
        if ((*dims)[axis].size && !(*input.dims)[axis].size) fixed[axis_name(input, axis)] = *(*dims)[axis].size;
      }
    }
  }
}

ChosenSizes choose_sizes(const JobInputs& job, const std::vector<InputRole>& roles, const Sizes& given) {
  Sizes known = given;
  known.insert(job.fixed.begin(), job.fixed.end());
  return SizeSearch(job, roles, known).run();
}

Shape shape_of(const ValueInfo& input, const Sizes& sizes) {
  Shape shape;
  for (size_t axis = 0; input.dims && axis < input.dims->size(); ++axis) {
    const auto chosen = sizes.find(axis_name(input, axis));
    shape.push_back((*input.dims)[axis].size.value_or(chosen != sizes.end() ? chosen->second : 1));
  }
  return shape;
}

}  // namespace pdiff
