#include <filesystem>
#include <set>

#include "runtime/drift/search/search.h"
#include "runtime/graph/error.h"
#include "runtime/io/atomic_file.h"
#include "runtime/io/model_file.h"
#include "runtime/precision/policy_file.h"
#include "runtime/precision/vendors/pulsar2_writer.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/gate_options.h"
#include "tools/cli/options.h"
#include "tools/report/search.h"

namespace pdiff::cli {
namespace {

struct Arguments {
  std::string model;
  std::string json;
  SearchFiles files;
  SearchOptions options;
};

std::string state_file_for(const Arguments& arguments) {
  if (!arguments.options.state_file.empty()) return arguments.options.state_file;
  return std::filesystem::path(arguments.model).stem().string() + ".search-state.json";
}

/// Before the search, so that a long one does not end with nowhere to write.
void check_destinations(const Arguments& arguments) {
  const SearchFiles& files = arguments.files;
  std::set<std::filesystem::path> taken{std::filesystem::absolute(state_file_for(arguments)).lexically_normal()};
  for (const std::string& path : {files.policy, files.nodes, files.pulsar2, arguments.options.output_model,
                                  arguments.json == "-" ? "" : arguments.json}) {
    if (path.empty()) continue;
    require(path != "-", "only --json can go to standard output");
    require(taken.insert(std::filesystem::absolute(path).lexically_normal()).second, "two results would go into {}",
            path);
    if (!std::filesystem::is_fifo(path)) const AtomicFile writable(path);
  }
  require(!files.policy.ends_with(".onnx"), "-o takes the policy, a .json; a rewritten model goes to --output-model");
}

SearchReport search_with_progress(const Model& model, const Arguments& arguments) {
  ProgressBar bar;
  SearchOptions options = arguments.options;
  options.state_file = state_file_for(arguments);
  options.comparison.progress = [&](double share) { bar.update(share); };
  return search(model, options);
}

void write_pulsar2(const std::string& path, const Model& reference, SearchReport& report) {
  const Model model = report.model == report.reference ? reference : load_model(report.model, {report.reference});
  const WrittenConfig config = write_pulsar2_config(model, report.policy, {.input_shapes = report.input_shapes});
  write_file(path, config.json);
  append(report.warnings, config.warnings);
  report.warnings.push_back(fmt::format(
      "{0} is the nearest Pulsar2 config to the answer; measure it with --pulsar2 {0} in place of the precision",
      path));
}

void write_answer(const SearchFiles& files, const Model& reference, SearchReport& report) {
  if (!files.policy.empty()) write_file(files.policy, policy_to_json(report.policy));
  if (!files.nodes.empty()) write_file(files.nodes, to_node_list(report));
  if (!files.nodes.empty() && !report.widened.empty()) {
    report.warnings.push_back(files.nodes + " lists only the float32 nodes; -o writes the whole answer");
  }
  if (!files.pulsar2.empty()) write_pulsar2(files.pulsar2, reference, report);
}

int run(const Command& command, const Arguments& arguments) {
  const std::vector<Model> models = load_runnable({arguments.model});
  check_destinations(arguments);
  if (!arguments.files.pulsar2.empty()) {
    // It refuses formats that Pulsar2 lacks.
    write_pulsar2_config(models[0], starting_policy(models[0], arguments.options));
  }
  SearchReport report = search_with_progress(models[0], arguments);
  write_answer(arguments.files, models[0], report);
  const PolicyOptions& asked = arguments.options.comparison.policy;
  if (!arguments.files.policy.empty() && (asked.pulsar2 || !asked.profile.empty())) {
    report.warnings.push_back(arguments.files.policy +
                              " holds the formats, but not the recipe's calibration data or arithmetic");
  }

  Invocation portable = invocation_of(command, arguments.model);
  if (!arguments.options.comparison.policy.names_a_precision()) {
    portable.precision.insert(portable.precision.begin(), {"--precision", report.precision});
  }
  Invocation local = portable;
  local.program = invoked_as();
  if (arguments.json != "-") print(to_text(report, arguments.files, local, standard_output_style()));
  if (!arguments.json.empty()) write_report(arguments.json, to_json(report, arguments.files, portable));
  return report.passed ? kWithinGate : kBeyondGate;
}

}  // namespace

void add_search(Command& root) {
  constexpr int64_t kMostTrials = 1'000'000;
  Command command = root.subcommand(
      "search", "Find the cheapest nodes to keep wider so that a model meets the gate",
      "Examples:\n  precision-diff search model.onnx --precision fp16 --min-sqnr 40 --inputs samples/ -o policy.json\n"
      "  precision-diff search model.onnx --ladder u8,u16,fp32 --min-sqnr 30 --output-model rewritten.onnx");
  const auto arguments = std::make_shared<Arguments>();
  SearchOptions& options = arguments->options;
  command.positional("MODEL", arguments->model, "An ONNX file");
  command.option(
      "--ladder", "P,P,...", [&](const std::string& text) { options.ladder = parse_list(text); },
      "The formats that a node may get, narrowest first; by default the precision, then fp32");
  command.option(
      "--trials", "N", [&](const std::string& text) { options.trials = parse_integer(text, 1, kMostTrials); },
      "About the most runs to spend on making the answer cheap; 96 by default");
  command.option(
      "--max-length", "ROWS", [&](const std::string& text) { options.max_length = parse_integer(text, 1); },
      "How many positions baked RoPE tables hold");
  command.option("--state", "FILE", options.state_file,
                 "Where an interrupted search resumes from; MODEL.search-state.json in this folder by default");
  add_policy_options(command, options.comparison.policy);
  add_input_options(command, options.comparison.inputs);
  add_gate_options(command, options.comparison.gate);
  command.group("Report");
  command.option("-o,--output", "FILE", arguments->files.policy, "Write the answer as a policy, for --policy");
  command.option("--output-model", "FILE", options.output_model,
                 "Allow rewrites such as baking RoPE, and write the model there if one helps");
  command.option("--output-nodes", "FILE", arguments->files.nodes, "Write the float32 nodes, one to a line");
  command.option("--output-pulsar2", "FILE", arguments->files.pulsar2, "Write the answer as a Pulsar2 build config");
  command.option("--json", "FILE", arguments->json, "Write the report; - is standard output");
  add_machine_options(command);
  command.action([command, arguments] { return run(command, *arguments); });
}

}  // namespace pdiff::cli
