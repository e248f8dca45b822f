#include <set>

#include "runtime/drift/compare.h"
#include "runtime/graph/error.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/gate_options.h"
#include "tools/cli/options.h"
#include "tools/cli/series_options.h"
#include "tools/report/html.h"
#include "tools/report/json.h"
#include "tools/report/markdown.h"
#include "tools/report/remedy.h"
#include "tools/report/terminal.h"

namespace pdiff::cli {
namespace {

struct Arguments {
  std::string reference;
  std::string candidate;
  std::string json;
  std::string html;
  std::string markdown;
  CompareOptions options;
  SeriesOptions series;
};

Comparison compare_with_progress(const Arguments& arguments) {
  std::vector<std::string> paths{arguments.reference};
  if (!arguments.candidate.empty()) paths.push_back(arguments.candidate);
  const std::vector<Model> models = load_runnable(paths);
  ProgressBar bar;
  CompareOptions options = arguments.options;
  options.details = !arguments.html.empty();
  options.progress = [&](double share) { bar.update(share); };
  return compare_as_asked(models[0], models.size() > 1 ? &models[1] : nullptr, options, arguments.series);
}

int run(const Command& command, const Arguments& arguments) {
  require(!arguments.reference.empty(), "name a model to compare; see --help");
  std::set<std::string> destinations;
  for (const std::string& path : {arguments.json, arguments.html, arguments.markdown}) {
    require(path.empty() || destinations.insert(path).second, "two reports cannot both go to '{}'", path);
  }
  const Comparison comparison = compare_with_progress(arguments);
  // Files travel to other machines, so only the terminal shows the program's path.
  const Invocation portable = invocation_of(command, arguments.reference);
  Invocation local = portable;
  local.program = invoked_as();
  if (!destinations.contains("-")) print(to_text(comparison, local, standard_output_style()));
  if (!arguments.json.empty()) write_report(arguments.json, to_json(comparison, portable));
  if (!arguments.html.empty()) write_report(arguments.html, to_html(comparison, portable));
  if (!arguments.markdown.empty()) write_report(arguments.markdown, to_markdown(comparison, portable));
  return comparison.passed ? kWithinGate : kBeyondGate;
}

}  // namespace

void add_compare(Command& root) {
  const auto arguments = std::make_shared<Arguments>();
  CompareOptions& options = arguments->options;
  root.positional("REFERENCE", arguments->reference, "The model that counts as right, as written", false);
  root.positional("CANDIDATE", arguments->candidate, "A variant of it", false);
  add_policy_options(root, options.policy);
  add_input_options(root, options.inputs);
  add_series_options(root, arguments->series);
  add_gate_options(root, options.gate);
  root.group("Report");
  root.option(
      "--tensors", "WHICH", [&](const std::string& name) { options.tensors = tensor_scope_named(name); },
      "What is compared: outputs, layers (the default) or all");
  root.flag("--per-layer", options.per_layer, "Also measure each layer's own error, fed the reference's inputs");
  root.option("--json", "FILE", arguments->json, "Write the whole report; - is standard output");
  root.option("--html", "FILE", arguments->html, "Write the report as one page, with charts");
  root.option("--markdown", "FILE", arguments->markdown, "Write a summary for a pull request");
  add_device_options(root, options.device);
  add_machine_options(root);
  root.action([root, arguments] { return run(root, *arguments); });
}

}  // namespace pdiff::cli
