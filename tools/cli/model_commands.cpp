// The commands that look at one model.

#include "runtime/drift/compare.h"
#include "runtime/drift/inspection.h"
#include "runtime/drift/single_run.h"
#include "runtime/exec/stopwatch.h"
#include "runtime/io/model_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/options.h"
#include "tools/report/json.h"
#include "tools/report/terminal.h"

namespace pdiff::cli {
namespace {

struct Arguments {
  std::string model;
  std::string destination;
  RunOptions options;
  int passes = 0;
};

std::shared_ptr<Arguments> add_run_arguments(Command& command) {
  auto arguments = std::make_shared<Arguments>();
  command.positional("MODEL", arguments->model, "An ONNX file");
  add_policy_options(command, arguments->options.policy);
  add_input_options(command, arguments->options.inputs);
  add_machine_options(command);
  command.group("Report");
  return arguments;
}

RunResult run_with_progress(const Arguments& arguments) {
  ProgressBar bar;
  RunOptions options = arguments.options;
  options.progress = [&](double share) { bar.update(share); };
  return run_model(load_runnable({arguments.model})[0], options);
}

template <class Result>
int show(const Result& result, const std::string& json) {
  if (json != "-") print(to_text(result, standard_output_style()));
  if (!json.empty()) write_report(json, to_json(result));
  return kWithinGate;
}

}  // namespace

void add_run(Command& root) {
  Command command =
      root.subcommand("run", "Run one pass and save the outputs",
                      "Example:\n  precision-diff run model.onnx --precision bf16 --inputs in.npz --outputs out.npz");
  const auto arguments = add_run_arguments(command);
  command.option("--outputs", "FILE", arguments->destination, "An .npz to write; narrow floats are saved as float32");
  command.action([arguments] {
    const RunResult result = run_with_progress(*arguments);
    if (!arguments->destination.empty()) save_npz(arguments->destination, result.outputs);
    print_warnings(result.warnings);
    print(to_text(result, standard_output_style()));
    return kWithinGate;
  });
}

void add_bench(Command& root) {
  Command command = root.subcommand("bench", "Time a pass on this CPU, by operator",
                                    "Example:\n  precision-diff bench dit.onnx --precision bf16 --dim L=1292");
  const auto arguments = add_run_arguments(command);
  command.option(
      "--passes", "N",
      [&passes = arguments->passes](const std::string& text) {
        passes = static_cast<int>(parse_integer(text, 1, 1'000'000));
      },
      "How many to time; about a second's worth by default");
  command.option("--json", "FILE", arguments->destination, "Write the report; - is standard output");
  command.action([arguments] {
    const Stopwatch loading;
    const std::vector<Model> models = load_runnable({arguments->model});
    const double loading_seconds = loading.seconds();
    Benchmark benchmark = benchmark_model(models[0], arguments->options, arguments->passes);
    benchmark.loading_seconds = loading_seconds;
    return show(benchmark, arguments->destination);
  });
}

void add_inspect(Command& root) {
  Command command = root.subcommand("inspect", "List a model's inputs, outputs, operators and anything unsupported",
                                    "Example:\n  precision-diff inspect model.onnx");
  const auto arguments = std::make_shared<Arguments>();
  command.positional("MODEL", arguments->model, "An ONNX file");
  command.option("--json", "FILE", arguments->destination, "Write the report; - is standard output");
  command.action([arguments] { return show(inspect(load_model(arguments->model)), arguments->destination); });
}

}  // namespace pdiff::cli
