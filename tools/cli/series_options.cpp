#include "tools/cli/series_options.h"

#include "runtime/graph/error.h"
#include "tools/cli/options.h"

namespace pdiff::cli {
namespace {

SweepOptions parse_sweep(const std::string& text) {
  const auto [axis, sizes] = parse_assignment(text);
  SweepOptions sweep{axis};
  for (const std::string& size : parse_list(sizes)) sweep.sizes.push_back(parse_integer(size, 1));
  return sweep;
}

StepOptions::Schedule parse_schedule(const std::string& text) {
  const auto [input, values] = parse_assignment(text);
  if (const size_t colon = values.find(':'); colon != std::string::npos) {
    return {input, {parse_number(values.substr(0, colon)), parse_number(values.substr(colon + 1))}, true};
  }
  StepOptions::Schedule schedule{input};
  for (const std::string& value : parse_list(values)) schedule.values.push_back(parse_number(value));
  return schedule;
}

}  // namespace

void add_series_options(Command& command, SeriesOptions& options) {
  constexpr int64_t kMostSteps = 100'000;
  command.option(
      "--sweep", "NAME=N,N,...", [&](const std::string& text) { options.sweep = parse_sweep(text); },
      "Compare at each of these sizes of a free axis");
  command.option(
      "--steps", "N", [&](const std::string& text) { options.loop.steps = parse_integer(text, 1, kMostSteps); },
      "Run a loop, and compare at each step");
  command.repeated(
      "--feed", "OUTPUT=INPUT",
      [&](const std::string& text) {
        const auto [output, input] = parse_assignment(text);
        options.loop.feeds.push_back({output, input});
      },
      "Pass an output to the next step; a * in both names stands for the same text");
  command.option(
      "--schedule", "NAME=FROM:TO", [&](const std::string& text) { options.loop.schedule = parse_schedule(text); },
      "Move a timestep input in equal steps, or through a list: NAME=A,B,...");
  command.flag("--euler", options.loop.euler, "Add the output times the schedule's step to the input that it feeds");
  command.option(
      "--time-scale", "X", [&](const std::string& text) { options.loop.time_scale = parse_number(text); },
      "What --euler divides the schedule's step by, such as 1000");
}

Comparison compare_as_asked(const Model& reference, const Model* candidate, const CompareOptions& options,
                            const SeriesOptions& series) {
  const StepOptions& loop = series.loop;
  const bool loops = loop.steps > 0 || !loop.feeds.empty() || loop.schedule || loop.euler || loop.time_scale;
  require(!loops || !series.sweep, "give --sweep or --steps, not both");
  require(!options.device.has_device() || !(loops || series.sweep),
          "a device is judged on plain samples, without --sweep or --steps");
  if (series.sweep) return sweep(reference, candidate, options, *series.sweep);
  return loops ? compare_steps(reference, candidate, options, loop) : compare(reference, candidate, options);
}

}  // namespace pdiff::cli
