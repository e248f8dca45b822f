#include "runtime/exec/stage.h"

#include <algorithm>
#include <set>
#include <utility>

#include "runtime/exec/fusion.h"
#include "runtime/ops/core/lowering.h"
#include "runtime/ops/core/registry.h"

namespace pdiff {

class StagePlanner::Builder {
 public:
  Builder(StagePlanner& planner, Stage& stage)
      : planner_(planner), graph_(planner.graph_), stage_(stage), lowering_(stage.program, graph_) {
    stage.program.simplify = planner.options_.fuse;
  }

  void bind_inputs(const std::vector<Tensor>& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value buffer = program().add_buffer(inputs[i].type());
      stage_.inputs.push_back(buffer.id());
      lowering_.bind_input(graph_.inputs[i], buffer);
      defined_.push_back(&graph_.inputs[i].name);
    }
  }

  void bind_carried(const std::vector<Carried>& carried) {
    resumed_ = true;
    for (const Carried& item : carried) {
      lowering_.bind(*item.name, {program().add_known(item.tensor, false), item.declared});
      defined_.push_back(item.name);
    }
  }

  void build() {
    lower_nodes();
    collect_results();
    std::vector<Demand> demands(program().values.size());
    for (const Watched& watched : watched_) {
      const ValueId id = watched.tensor.value.value.id();
      Demand& demand = demands[buffer_of(watched.tensor)];
      if (watched.required) demand = std::max(demand, program().is_whole_buffer(id) ? Demand::in_parts : Demand::whole);
    }
    for (const NamedValue& result : stage_.results) demands[buffer_of(result)] = Demand::whole;
    stage_.steps = plan_steps(program(), demands, planner_.options_.fuse);
    plan_aftermaths();
  }

 private:
  struct Watched {
    NamedValue tensor;
    bool required;     // or only if it lies between kernels
    int32_t position;  // how many instructions there were when it was named
  };

  Program& program() { return stage_.program; }
  ValueId buffer_of(const NamedValue& tensor) { return program().values[tensor.value.value.id()].buffer; }

  void lower_nodes() {
    for (stage_.end_node = stage_.first_node; stage_.end_node < graph_.nodes.size(); ++stage_.end_node) {
      const Node& node = graph_.nodes[stage_.end_node];
      program().read_computes = resumed_ && stage_.end_node == stage_.first_node;
      if (resumed_) lower_static_ancestors(names_read_by(node));
      const uint64_t random_streams = program().random_streams;
      try {
        lower_and_watch(node);
      } catch (const NeedsValue&) {
        program().random_streams = random_streams;
        return;
      }
    }
    stage_.is_last = true;
  }

  void lower_static_ancestors(std::vector<std::string> names) {
    const auto& producers = planner_.dataflow().static_producer;
    std::vector<size_t> nodes;
    while (!names.empty()) {
      const auto producer = producers.find(names.back());
      names.pop_back();
      if (producer == producers.end() || producer->second >= stage_.first_node) continue;
      if (!lowered_again_.insert(producer->second).second) continue;
      nodes.push_back(producer->second);
      for (std::string& name : names_read_by(graph_.nodes[producer->second])) names.push_back(std::move(name));
    }
    std::ranges::sort(nodes);
    for (const size_t node : nodes) lowering_.lower(graph_.nodes[node]);
  }

  void lower_and_watch(const Node& node) {
    const auto& watch = planner_.options_.watch;
    lowering_.lower(node);
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      defined_.push_back(&name);
      TypedValue output = lowering_.lookup(name);
      if (!watch || !is_float(output.value.dtype()) || output.value.size() == 0) continue;
      const Watch wanted = watch(name);
      if (wanted == Watch::always) output.value = prim::dense(output.value);
      if (wanted == Watch::always || (wanted == Watch::between_kernels && computed_by(node, output.value))) {
        watched_.push_back(
            {{&name, output}, wanted == Watch::always, static_cast<int32_t>(program().instructions.size())});
      }
    }
  }

  /// False for a node that only names, or takes a view of, one of its inputs or a stored tensor.
  bool computed_by(const Node& node, Value output) {
    const ValueId buffer = program().values[output.id()].buffer;
    const ValueRecord& record = program().values[buffer];
    return record.node == &node && !record.weight && !node.is("Constant") &&
           std::ranges::none_of(node.inputs, [&](const std::string& input) {
             return !input.empty() && buffer_of({&input, lowering_.lookup(input)}) == buffer;
           });
  }

  void collect_results() {
    if (stage_.is_last) {
      for (const ValueInfo& output : graph_.outputs) {
        if (resumed_) lower_static_ancestors({output.name});
        stage_.results.push_back({&output.name, lowering_.lookup(output.name)});
      }
      return;
    }
    const Dataflow& dataflow = planner_.dataflow();
    for (const std::string* name : defined_) {
      const auto reader = dataflow.last_reader.find(*name);
      if (reader != dataflow.last_reader.end() && reader->second >= stage_.end_node &&
          !dataflow.static_producer.contains(*name)) {
        stage_.results.push_back({name, lowering_.lookup(*name)});
      }
    }
  }

  void plan_aftermaths() {
    constexpr int kUnused = -1;
    const std::vector<Step>& steps = stage_.steps;
    std::vector<int> made(program().values.size(), 0);
    std::vector<int> last_use(program().values.size(), kUnused);
    for (int after = 1; after <= std::ssize(steps); ++after) {
      const Step& step = steps[after - 1];
      for (const ValueId buffer : step.reads) last_use[buffer] = after;
      for (const ValueId buffer : step.writes) made[buffer] = last_use[buffer] = after;
      for (const ValueId buffer : step.writes_in_part) made[buffer] = after;
    }
    for (const NamedValue& result : stage_.results) last_use[buffer_of(result)] = static_cast<int>(steps.size()) + 1;

    stage_.aftermaths.resize(steps.size() + 1);
    for (const Watched& watched : watched_) {
      const ValueId buffer = buffer_of(watched.tensor);
      if (!watched.required && last_use[buffer] == kUnused) continue;
      // A constant is shown where its node stands, so that runs side by side meet it at the same time.
      const auto before =
          std::ranges::partition_point(steps, [&](const Step& step) { return step.position < watched.position; });
      const int after = made[buffer] != 0 ? made[buffer] : static_cast<int>(before - steps.begin());
      stage_.aftermaths[after].watched.push_back(watched.tensor);
      last_use[buffer] = std::max(last_use[buffer], after);
    }
    for (ValueId buffer = 0; buffer < std::ssize(program().known.tensors); ++buffer) {
      Tensor& known = program().known.tensors[buffer];
      if (last_use[buffer] == kUnused) known = {};
      if (known.defined()) stage_.constants.push_back(buffer);
      if (last_use[buffer] != kUnused && last_use[buffer] <= std::ssize(steps)) {
        stage_.aftermaths[last_use[buffer]].released.push_back(buffer);
      }
    }
  }

  StagePlanner& planner_;
  const Graph& graph_;
  Stage& stage_;
  Lowering lowering_;
  bool resumed_ = false;
  std::vector<const std::string*> defined_;
  std::set<size_t> lowered_again_;
  std::vector<Watched> watched_;
};

std::unique_ptr<Stage> StagePlanner::plan_first(const std::vector<Tensor>& inputs) {
  auto stage = std::make_unique<Stage>();
  Builder builder(*this, *stage);
  builder.bind_inputs(inputs);
  builder.build();
  return stage;
}

std::unique_ptr<Stage> StagePlanner::plan_next(const Stage& previous, const std::vector<Carried>& carried) {
  auto stage = std::make_unique<Stage>();
  stage->first_node = previous.end_node;
  stage->program.random_streams = previous.program.random_streams;
  Builder builder(*this, *stage);
  builder.bind_carried(carried);
  builder.build();
  return stage;
}

const StagePlanner::Dataflow& StagePlanner::dataflow() {
  if (dataflow_) return *dataflow_;
  Dataflow& dataflow = dataflow_.emplace();
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const Node& node = graph_.nodes[index];
    bool is_static = !draws_random_values(node);
    for (const std::string& name : names_read_by(node)) {
      dataflow.last_reader[name] = index;
      is_static &= graph_.initializers.contains(name) || dataflow.static_producer.contains(name);
    }
    for (const std::string& name : node.outputs) {
      if (is_static && !name.empty()) dataflow.static_producer.emplace(name, index);
    }
  }
  for (const ValueInfo& output : graph_.outputs) dataflow.last_reader[output.name] = graph_.nodes.size();
  return dataflow;
}

}  // namespace pdiff
