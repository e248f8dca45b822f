#include "runtime/exec/executor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "runtime/exec/stage.h"
#include "runtime/exec/stopwatch.h"
#include "runtime/graph/convert.h"
#include "runtime/ops/core/evaluate.h"
#include "runtime/ops/core/lowering.h"
#include "runtime/ops/core/registry.h"

namespace pdiff {
namespace {

template <class Work>
auto in_file(const Model& model, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", model.path, error.what());
  }
}

void check_inputs(const Graph& graph, std::vector<Tensor>& inputs) {
  require(inputs.size() == graph.inputs.size(), "the graph has {} inputs, not {}", graph.inputs.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueInfo& declared = graph.inputs[i];
    const DType given = inputs[i].dtype();
    require(given == declared.dtype || (given == DType::f32 && is_narrow_float(declared.dtype)),
            "input '{}' must be {}, not {}", declared.name, name_of(declared.dtype), name_of(given));
  }
}

}  // namespace

void require_supported(const Model& model) {
  const std::vector<std::string> missing = unsupported_ops(model.graph);
  if (!missing.empty()) fail("{}: unsupported operators: {}", model.path, fmt::format("{}", fmt::join(missing, ", ")));
  const auto opset = model.opsets.find("");
  if (opset != model.opsets.end() && opset->second > kNewestOpset) {
    fail("{}: opset {} is newer than {}, the newest that is supported", model.path, opset->second, kNewestOpset);
  }
}

class Executor::State {
 public:
  State(const Model& model, ExecutorOptions options)
      : model(model), options_(std::move(options)), planner_(model.graph, options_) {}

  void start(std::vector<Tensor> inputs) {
    check_inputs(model.graph, inputs);
    std::vector<TensorType> types;
    types.reserve(inputs.size());
    for (const Tensor& input : inputs) types.push_back(input.type());
    if (!first_stage || types != planned_types_) {
      first_stage.reset();
      first_stage = planner_.plan_first(inputs);
      planned_types_ = std::move(types);
    }
    seconds = 0;
    stages_planned = 0;
    finished = false;
    profile.clear();
    losses.clear();
    rounded_sizes.clear();
    watched_.clear();
    enter(first_stage);
    for (size_t i = 0; i < inputs.size(); ++i) frame_.tensors[stage_->inputs[i]] = std::move(inputs[i]);
  }

  std::vector<Piece> advance() {
    if (position_ > stage_->steps.size()) {
      leave_stage();
      return {};
    }
    const Part part = position_ == 0 ? Part{} : run_timed(stage_->steps[position_ - 1]);
    std::vector<Piece> pieces = collect_pieces(part);
    part_begin_ = part.is_last() ? 0 : part.end;
    if (part.is_last()) {
      for (const ValueId buffer : stage_->aftermaths[position_++].released) frame_.tensors[buffer] = {};
    }
    return pieces;
  }

  std::optional<bool> watches(std::string_view tensor) const {
    if (watched_.contains(tensor)) return true;
    if (stage_->is_last) return false;
    if (node_of_.empty()) {
      for (size_t index = 0; index < model.graph.nodes.size(); ++index) {
        for (const std::string& name : model.graph.nodes[index].outputs) node_of_.emplace(name, index);
      }
    }
    const auto node = node_of_.find(tensor);
    if (node != node_of_.end() && node->second >= stage_->end_node) return std::nullopt;
    return false;
  }

  double progress() const {
    if (finished) return 1;
    const double within = double(position_) / double(stage_->steps.size() + 1);
    return (double(stage_->first_node) + within * double(stage_->end_node - stage_->first_node)) /
           double(std::max<size_t>(1, model.graph.nodes.size()));
  }

  const Model& model;
  std::shared_ptr<const Stage> first_stage;
  bool finished = true;
  int stages_planned = 0;
  double seconds = 0;
  std::vector<Tensor> outputs;
  std::map<std::string, OperatorTime> profile;
  std::map<std::string, kernels::LossCounts, std::less<>> losses;
  std::map<std::string, int64_t> rounded_sizes;

 private:
  void enter(std::shared_ptr<const Stage> stage) {
    stage_ = std::move(stage);
    ++stages_planned;
    position_ = 0;
    part_begin_ = 0;
    const Frame& known = stage_->program.known;
    frame_.tensors.assign(known.tensors.size(), {});
    for (const ValueId buffer : stage_->constants) frame_.tensors[buffer] = known.tensors[buffer];
    if (options_.count_losses) frame_.losses = known.losses;
    for (const Stage::Aftermath& aftermath : stage_->aftermaths) {
      for (const NamedValue& tensor : aftermath.watched) watched_.insert(*tensor.name);
    }
  }

  Part run_timed(const Step& step) {
    const Stopwatch stopwatch;
    Part part;
    try {
      part = run_step(stage_->program, step, frame_, part_begin_);
    } catch (const Error& error) {
      if (step.node != nullptr) fail_at(*step.node, error);
      throw;
    }
    const double elapsed = stopwatch.seconds();
    OperatorTime& time = profile[step.label];
    time.kernels += part.is_last();
    time.seconds += elapsed;
    seconds += elapsed;
    return part;
  }

  std::vector<Piece> collect_pieces(const Part& part) {
    const Program& program = stage_->program;
    static const std::vector<ValueId> kNone;
    const std::vector<ValueId>& in_part = position_ == 0 ? kNone : stage_->steps[position_ - 1].writes_in_part;
    std::vector<Piece> pieces;
    for (const NamedValue& watched : stage_->aftermaths[position_].watched) {
      const Value value = watched.value.value;
      const ValueId buffer = program.values[value.id()].buffer;
      if (std::ranges::contains(in_part, buffer)) {
        pieces.push_back(
            {watched.name, value.shape(), part.begin / (part.total / value.size()), frame_.tensors[buffer]});
      } else if (part.is_last()) {
        pieces.push_back({watched.name, value.shape(), 0, tensor_of(program, frame_, value.id()).view({value.size()})});
      }
    }
    for (const ValueId buffer : in_part) frame_.tensors[buffer] = {};
    return pieces;
  }

  void collect_losses() {
    const Program& program = stage_->program;
    for (ValueId value = 0; value < std::ssize(frame_.losses); ++value) {
      const kernels::LossCounts& lost = frame_.losses[value];
      if (lost.clipped == 0 && lost.flushed == 0) continue;
      const Node* node = program.values[value].node;
      // An input's rounding follows its buffer.
      const auto inputs = std::ranges::upper_bound(stage_->inputs, value) - stage_->inputs.begin();
      const std::string& name = node != nullptr ? node->outputs.front() : model.graph.inputs[inputs - 1].name;
      losses[name] += lost;
      rounded_sizes[name] += program.values[value].size;
    }
  }

  void leave_stage() {
    const Stopwatch stopwatch;
    std::vector<Carried> carried;
    for (const NamedValue& result : stage_->results) {
      carried.push_back(
          {result.name, tensor_of(stage_->program, frame_, result.value.value.id()), result.value.declared});
    }
    collect_losses();
    frame_.tensors.clear();
    if (stage_->is_last) {
      outputs.clear();
      for (Carried& output : carried) outputs.push_back(std::move(output.tensor));
      finished = true;
    } else {
      enter(planner_.plan_next(*stage_, carried));
    }
    seconds += stopwatch.seconds();
  }

  ExecutorOptions options_;
  StagePlanner planner_;
  std::vector<TensorType> planned_types_;
  std::shared_ptr<const Stage> stage_;
  Frame frame_;
  size_t position_ = 0;  // in the stage's aftermaths
  int64_t part_begin_ = 0;
  std::unordered_set<std::string_view> watched_;
  mutable std::unordered_map<std::string_view, size_t> node_of_;
};

Executor::Executor(const Model& model, ExecutorOptions options)
    : state_(std::make_unique<State>(model, std::move(options))) {
  require_supported(model);
}

Executor::~Executor() = default;

std::vector<Tensor> Executor::run(std::vector<Tensor> inputs) {
  start(std::move(inputs));
  while (!finished()) advance();
  return take_outputs();
}

void Executor::start(std::vector<Tensor> inputs) {
  in_file(state_->model, [&] { state_->start(std::move(inputs)); });
}

std::vector<Piece> Executor::advance() {
  return in_file(state_->model, [&] { return state_->advance(); });
}

bool Executor::finished() const { return state_->finished; }
std::vector<Tensor> Executor::take_outputs() { return std::exchange(state_->outputs, {}); }
int Executor::stages_planned() const { return state_->stages_planned; }
std::optional<bool> Executor::watches(std::string_view tensor) const { return state_->watches(tensor); }
double Executor::progress() const { return state_->progress(); }
double Executor::seconds() const { return state_->seconds; }
const std::map<std::string, OperatorTime>& Executor::profile() const { return state_->profile; }
const std::map<std::string, kernels::LossCounts, std::less<>>& Executor::losses() const { return state_->losses; }
int64_t Executor::rounded_size(const std::string& entry) const { return state_->rounded_sizes.at(entry); }

}  // namespace pdiff
