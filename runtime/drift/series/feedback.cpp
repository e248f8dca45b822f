#include "runtime/drift/series/feedback.h"

#include <algorithm>
#include <cmath>

#include "runtime/graph/convert.h"
#include "runtime/graph/suggest.h"
#include "runtime/inputs/conform.h"
#include "runtime/inputs/generate.h"
#include "runtime/inputs/matching.h"
#include "runtime/io/context.h"

namespace pdiff {
namespace {

size_t index_of(const std::vector<ValueInfo>& values, const std::string& name, std::string_view kind) {
  const auto found = std::ranges::find(values, name, &ValueInfo::name);
  if (found == values.end()) fail("the model has no {} '{}'{}", kind, name, suggest(name, names_of(values)));
  return found - values.begin();
}

/// What the pattern's `*` stands for in the name.
std::optional<std::string> wildcard_in(const std::string& name, std::string_view pattern) {
  const size_t star = pattern.find('*');
  const size_t fixed = pattern.size() - 1;
  if (name.size() < fixed || !name.starts_with(pattern.substr(0, star)) || !name.ends_with(pattern.substr(star + 1)))
    return std::nullopt;
  return name.substr(star, name.size() - fixed);
}

std::vector<StepOptions::Feed> expand(const StepOptions::Feed& feed, const Graph& graph) {
  const size_t star = feed.input.find('*');
  if (star == std::string::npos || !feed.output.contains('*')) return {feed};
  std::vector<StepOptions::Feed> feeds;
  for (const ValueInfo& output : graph.outputs) {
    if (const auto text = wildcard_in(output.name, feed.output)) {
      feeds.push_back({output.name, std::string(feed.input).replace(star, 1, *text)});
    }
  }
  require(!feeds.empty(), "no output matches '{}'", feed.output);
  return feeds;
}

template <class T>
Tensor euler_step(const Tensor& state, const Tensor& slope, T step) {
  Tensor next(state.dtype(), state.shape());
  const Tensor typed = convert(slope, state.dtype());
  std::ranges::transform(state.values<T>(), typed.values<T>(), next.values<T>().begin(),
                         [step](T x, T v) { return x + step * v; });
  return next;
}

}  // namespace

Feedback::Feedback(const Model& model, const StepOptions& options) : graph_(model.graph), options_(options) {
  require(options.steps > 0, "--feed, --schedule, --euler and --time-scale need --steps");
  require(!options.feeds.empty() || options.schedule, "--steps needs --feed OUTPUT=INPUT, or every step is the same");
  require(!options.euler || (options.schedule && !options.feeds.empty()),
          "--euler needs --feed, and a --schedule to give its step sizes");
  require(options.euler || !options.time_scale, "--time-scale needs --euler");
  for (const StepOptions::Feed& feed : options.feeds) within("--feed", [&] { add_links(feed); });
  if (options.schedule) within("--schedule", [&] { check_schedule(); });
  if (options.euler) return;

  Decoding::Loop loop{.driven_inputs = std::vector<bool>(graph_.inputs.size()),
                      .fed_outputs = std::vector<bool>(graph_.outputs.size())};
  for (const Link& link : links_) loop.driven_inputs[link.input] = loop.fed_outputs[link.output] = true;
  if (time_input_) loop.driven_inputs[*time_input_] = true;
  if (token_link_) {
    loop.scores = token_link_->output;
    loop.tokens = token_link_->input;
  }
  decoding_ = Decoding::find(graph_, loop);
}

void Feedback::add_links(const StepOptions::Feed& pattern) {
  for (const StepOptions::Feed& feed : expand(pattern, graph_)) {
    const Link link{index_of(graph_.outputs, feed.output, "output"), index_of(graph_.inputs, feed.input, "input")};
    require(!std::ranges::contains(links_, link.input, &Link::input), "input '{}' is fed twice", feed.input);
    const bool takes_floats = is_float(graph_.inputs[link.input].dtype);
    require(takes_floats || !options_.euler, "--euler updates floats, and input '{}' holds none", feed.input);
    if (!takes_floats && is_float(graph_.outputs[link.output].dtype)) {
      require(!token_link_, "only one output can choose the next token");
      token_link_ = link;
    } else {
      links_.push_back(link);
    }
  }
}

void Feedback::check_schedule() {
  const StepOptions::Schedule& schedule = options_.schedule.value();
  time_input_ = index_of(graph_.inputs, schedule.input, "input");
  require(!std::ranges::contains(links_, *time_input_, &Link::input), "input '{}' is also fed", schedule.input);
  const int64_t count = std::ssize(schedule.values);
  require(schedule.is_range ? count == 2 : count == options_.steps || count == options_.steps + 1,
          "{} steps need {} or {} values, not {}", options_.steps, options_.steps, options_.steps + 1, count);
  double peak = 0;
  for (const double value : schedule.values) {
    require(std::isfinite(value), "its values must be finite");
    peak = std::max(peak, std::abs(value));
  }
  // Flow models count to 1000 and step by a thousandth of that; noise levels step by themselves.
  require(!options_.euler || options_.time_scale || peak <= 1,
          "it reaches {}, so say what one unit of time is: --time-scale 1000 if the timestep is 1000 times the noise "
          "level, or --time-scale 1",
          peak);
  require(options_.time_scale.value_or(1) != 0 && std::isfinite(options_.time_scale.value_or(1)),
          "--time-scale must be finite and not 0");
}

double Feedback::time(int64_t step) const {
  const StepOptions::Schedule& schedule = options_.schedule.value();
  const std::vector<double>& values = schedule.values;
  const double value = schedule.is_range ? values[0] + (values[1] - values[0]) * double(step) / double(options_.steps)
                       : step < std::ssize(values) ? values[step]
                                                   : 0;
  return is_float(graph_.inputs[time_input_.value()].dtype) ? value : std::round(value);
}

std::vector<Tensor> Feedback::advance(std::vector<Tensor> inputs, const std::vector<Tensor>& outputs,
                                      int64_t step) const {
  if (decoding_) decoding_->advance(inputs, outputs, step);
  if (time_input_) {
    inputs[*time_input_] = filled_input(graph_.inputs[*time_input_], inputs[*time_input_].shape(), time(step + 1));
  }
  return inputs;
}

Tensor Feedback::feed(Link link, const Tensor& input, const Tensor& output, int64_t step) const {
  const ValueInfo& declared = graph_.inputs[link.input];
  return within(fmt::format("--feed {}={}", graph_.outputs[link.output].name, declared.name), [&] {
    if (!options_.euler) return conform(output, declared);
    require(output.shape() == input.shape(), "--euler needs one shape, not {} and {}", Listed{output.shape()},
            Listed{input.shape()});
    const double size = (time(step + 1) - time(step)) / options_.time_scale.value_or(1);
    return input.dtype() == DType::f64 ? euler_step(input, output, size) : euler_step(input, output, float(size));
  });
}

std::vector<std::string> Feedback::assumptions() const {
  std::vector<std::string> lines;
  if (!links_.empty()) lines.emplace_back("each run feeds back its own outputs");
  if (options_.euler) lines.emplace_back("the Euler update is not rounded to the narrow format");
  if (options_.schedule) {
    lines.push_back(
        fmt::format("{} runs from {:g} to {:g}", options_.schedule->input, time(0), time(options_.steps - 1)));
  }
  if (decoding_) lines.push_back(decoding_->describe());
  return lines;
}

}  // namespace pdiff
