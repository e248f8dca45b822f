#include "runtime/drift/series/steps.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <memory>
#include <utility>

#include "runtime/drift/device_samples.h"
#include "runtime/drift/piece_queue.h"
#include "runtime/graph/convert.h"
#include "runtime/io/context.h"

namespace pdiff {
namespace {

using Tensors = std::vector<Tensor>;

/// The spread of a tensor's finite values, over several samples.
class Spread {
 public:
  void add(const Tensor& tensor) {
    constexpr int64_t kChunk = 1 << 12;
    for (int64_t start = 0; start < tensor.size(); start += kChunk) {
      std::vector<double> values = to_doubles(tensor.view({std::min(kChunk, tensor.size() - start)}, start));
      std::erase_if(values, [](double value) { return !std::isfinite(value); });
      if (!values.empty()) add(values);
    }
  }

  double deviation() const { return count_ > 0 ? std::sqrt(squares_ / count_) : 0; }

 private:
  /// Squares are taken about the mean, so that a large offset cancels no digits.
  void add(const std::vector<double>& values) {
    const auto count = double(values.size());
    double mean = 0;
    for (const double value : values) mean += value;
    mean /= count;
    for (const double value : values) squares_ += (value - mean) * (value - mean);
    squares_ += (mean - mean_) * (mean - mean_) * count * count_ / (count + count_);
    count_ += count;
    mean_ += (mean - mean_) * (count / count_);
  }

  double count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

/// One tensor of one run in one step.
struct Tally {
  Series::Output output;
  Spread reference;
  Spread own;
};

/// One run's way through the loop. Its tensors are in the order of the reference's inputs and outputs.
class Walker {
 public:
  Walker(const Model& reference, const Model& model, const Model& emulated, const Feedback& feedback)
      : reference_(reference),
        model_(model),
        feedback_(feedback),
        executor_(emulated),
        partners_(pair_by_name_or_place(reference.graph.outputs, model.graph.outputs)) {
    for (const Feedback::Link& link : feedback.links()) {
      require(partners_[link.output] >= 0, "--feed: {} has no output '{}'", model.path,
              reference.graph.outputs[link.output].name);
    }
  }

  void restart() { fed_.clear(); }

  /// Takes the inputs that are not fed from `shared`.
  void step(const Tensors& shared, int64_t step) {
    const std::vector<Feedback::Link>& links = feedback_.links();
    inputs_ = shared;
    for (size_t i = 0; i < fed_.size(); ++i) inputs_[links[i].input] = fed_[i];
    outputs_.assign(partners_.size(), {});
    const Tensors outputs = executor_.run(adapt_inputs({"", inputs_}, reference_, model_));
    for (size_t i = 0; i < partners_.size(); ++i) {
      if (partners_[i] >= 0) outputs_[i] = outputs[partners_[i]];
    }
    fed_.clear();
    for (const Feedback::Link& link : links) {
      fed_.push_back(feedback_.feed(link, inputs_[link.input], outputs_[link.output], step));
    }
  }

  const Tensors& inputs() const { return inputs_; }
  /// Undefined where the model lacks one.
  const Tensors& outputs() const { return outputs_; }
  /// By link.
  const Tensors& fed() const { return fed_; }

 private:
  const Model& reference_;
  const Model& model_;
  const Feedback& feedback_;
  Executor executor_;
  std::vector<int> partners_;
  Tensors inputs_;
  Tensors outputs_;
  Tensors fed_;
};

/// The reference's loops, one step at a time.
class Leader {
 public:
  Leader(const Model& reference, const Feedback& feedback, const Samples& starts, int64_t steps)
      : feedback_(feedback), starts_(starts), steps_(steps), walker_(reference, reference, reference, feedback) {}

  /// `index` counts the steps of all loops. Asking for them in order runs each once.
  const Walker& at(int64_t index) {
    if (index < next_ - 1 || index / steps_ > next_ / steps_) next_ = index - index % steps_;
    for (; next_ <= index; ++next_) {
      const int64_t step = next_ % steps_;
      if (step == 0) {
        walker_.restart();
        start_ = starts_.get(next_ / steps_);
      }
      walker_.step(step == 0 ? start_.inputs : feedback_.advance(walker_.inputs(), walker_.outputs(), step - 1), step);
    }
    return walker_;
  }

  Sample sample(int64_t index) {
    const Tensors& inputs = at(index).inputs();
    return {fmt::format("step {} of {}", index % steps_ + 1, start_.name), inputs};
  }

 private:
  const Feedback& feedback_;
  const Samples& starts_;
  int64_t steps_;
  Walker walker_;
  Sample start_;
  int64_t next_ = 0;
};

/// Adds a step of one loop to a run's tallies, and returns its least SQNR.
double tally_step(const Graph& graph, const Feedback& feedback, const Gate& gate, bool euler, const Walker& leader,
                  const Walker& run, std::vector<Tally>& tallies) {
  size_t place = 0;
  std::vector<Drift> drifts;
  const auto add = [&](const std::string& name, bool is_state, const Tensor& expected, const Tensor& actual) {
    require(same_but_for_ones(expected.shape(), actual.shape()), "'{}' has shape {} in the reference but {} in a run",
            name, Listed{expected.shape()}, Listed{actual.shape()});
    if (place == tallies.size()) tallies.push_back({.output = {.name = name, .is_state = is_state}});
    Tally& tally = tallies[place++];
    tally.output.merge(drifts.emplace_back(gate.measure(name, expected, actual)));
    tally.reference.add(expected);
    tally.own.add(actual);
  };
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    if (run.outputs()[i].defined()) add(graph.outputs[i].name, false, leader.outputs()[i], run.outputs()[i]);
  }
  for (size_t i = 0; euler && i < run.fed().size(); ++i) {
    add(graph.inputs[feedback.links()[i].input].name, true, leader.fed()[i], run.fed()[i]);
  }
  return least_sqnr_db(drifts);
}

Series::Run summarize(const std::vector<Tally>& tallies, const Gate& gate) {
  Series::Run run{.passed = true};
  for (const Tally& tally : tallies) {
    run.outputs.push_back(tally.output);
    if (tally.own.deviation() != tally.reference.deviation()) {
      run.outputs.back().std_ratio = tally.own.deviation() / tally.reference.deviation();
    }
    run.passed &= gate.admits(tally.output);
  }
  return run;
}

/// Makes the comparison of one step stand for the loop.
void attach(Series series, int64_t later_tokens, Comparison& result) {
  const Series::Point& point = series.points[series.detailed];
  for (size_t run = 0; run < result.runs.size(); ++run) {
    // Tables must also hold the positions of the later steps.
    for (Finding& finding : result.runs[run].findings) finding.cure.max_length += later_tokens;
    std::vector<TensorDrift>& outputs = result.runs[run].outputs;
    for (size_t i = 0; i < point.runs[run].outputs.size(); ++i) {
      const Series::Output& compounded = point.runs[run].outputs[i];
      if (compounded.is_state) outputs.push_back({.name = compounded.name, .partner = compounded.name});
      static_cast<Drift&>(outputs[i]) = compounded;
    }
  }
  result.passed = passes(result.runs.back(), result.gate);
  result.series = std::move(series);
}

}  // namespace

Comparison compare_steps(const Model& reference, const Model* candidate, const CompareOptions& options,
                         const StepOptions& loop) {
  const Feedback feedback(reference, loop);
  InputOptions inputs = options.inputs;
  if (loop.schedule) {
    require(!inputs.values.contains(loop.schedule->input) && !inputs.ranges.contains(loop.schedule->input),
            "input '{}' follows --schedule, so it takes no --set or --range", loop.schedule->input);
    inputs.values[loop.schedule->input] = feedback.time(0);
  }
  Lineup lineup = line_up(reference, candidate, options);
  const Samples starts = open_job_samples(lineup.models, options.policy, inputs);
  Leader leader(reference, feedback, starts, loop.steps);

  // Ranges must cover every step, not only the first.
  Samples visited = starts;
  visited.count = starts.count * loop.steps;
  visited.get = [&](int64_t index) { return leader.sample(index); };
  const double calibrated = lineup.variants.back().policy.needs_ranges() ? 0.25 : 0;
  calibrate(lineup, visited, part_of(options, 0, calibrated));
  std::deque<Walker> runs;
  for (const Variant& variant : lineup.variants)
    runs.emplace_back(reference, *variant.model, *variant.emulated, feedback);

  const double share_of_step = (1 - calibrated) / double(visited.count + 1);
  const double looped = 1 - share_of_step;
  std::vector<std::vector<std::vector<Tally>>> tallies;  // by step and run
  Sample worst;
  double worst_db = INFINITY;
  for (int64_t index = 0; index < visited.count; ++index) {
    const int64_t step = index % loop.steps;
    if (step == std::ssize(tallies)) tallies.emplace_back(runs.size());
    within(fmt::format("step {}", step + 1), [&] {
      const Walker& expected = leader.at(index);
      double candidate_db = 0;
      for (size_t run = 0; run < runs.size(); ++run) {
        if (step == 0) runs[run].restart();
        runs[run].step(expected.inputs(), step);
        candidate_db = tally_step(reference.graph, feedback, lineup.heading.gate, loop.euler, expected, runs[run],
                                  tallies[step][run]);
      }
      if (candidate_db > worst_db) return;
      worst_db = candidate_db;
      worst = leader.sample(index);
    });
    if (options.progress) options.progress(calibrated + share_of_step * double(index + 1));
  }

  Series series;
  for (const auto& step : tallies) {
    series.points.push_back({.at = std::ssize(series.points) + 1});
    for (const auto& run : step) series.points.back().runs.push_back(summarize(run, lineup.heading.gate));
    if (standing_of(series.points.back().runs.back()) <= standing_of(series.points[series.detailed].runs.back()))
      series.detailed = series.points.size() - 1;
  }

  Samples examined = starts;
  examined.count = 1;
  examined.get = [&](int64_t) { return worst; };
  for (std::string& line : feedback.assumptions()) examined.assumptions.push_back(std::move(line));
  for (std::string& line : feedback.warnings()) examined.warnings.push_back(std::move(line));
  examined.assumptions.push_back(
      fmt::format("layers and findings are of {} alone, on the reference's inputs", worst.name));
  Comparison result = judge(lineup, examined, part_of(options, looped, 1));
  result.samples = starts.count;
  attach(std::move(series), loop.euler ? 0 : loop.steps, result);
  return result;
}

}  // namespace pdiff
