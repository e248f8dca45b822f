#include "tools/cli/write_model.h"

#include "runtime/graph/error.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/gate_options.h"
#include "tools/cli/options.h"
#include "tools/report/rewrite.h"

namespace pdiff::cli {
namespace {

Comparison verify(const WriteArguments& arguments) {
  CompareOptions options = arguments.verification;
  if (!options.policy.precision) options.policy.precision = "fp32";
  options.tensors = TensorScope::outputs;
  ProgressBar bar;
  options.progress = [&](double share) { bar.update(share); };
  try {
    const std::vector<Model> models = load_runnable({arguments.model, arguments.output});
    return compare(models[0], &models[1], options);
  } catch (const Error& error) {
    fail("wrote {}, but could not verify it: {}", arguments.output, error.what());
  }
}

}  // namespace

void add_model_and_output(Command& command, WriteArguments& arguments) {
  command.positional("MODEL", arguments.model, "An ONNX file");
  command.required_option("-o,--output", "FILE", arguments.output, "The ONNX file to write");
}

void add_write_options(Command& command, WriteArguments& arguments) {
  command.flag("--copy-weights", arguments.save.copy_sidecars,
               "Copy a sidecar into the output's folder instead of linking to it");
  command.flag("--verify", arguments.verify, "Run the result beside the original; exit 1 beyond the gate");
  command.option("--json", "FILE", arguments.json, "Write the report; - is standard output");
  add_gate_options(command, arguments.verification.gate);
  add_input_options(command, arguments.verification.inputs);
  add_machine_options(command);
}

int rewrite_model(const WriteArguments& arguments, const std::function<Model(Model, PassReport&)>& rewrite) {
  Rewrite done{.input = arguments.model, .output = arguments.output};
  const Model result = rewrite(load_model(arguments.model), done.passes);
  const SavedModel saved = save_model(result, arguments.output, arguments.save);
  done.sidecars = saved.sidecars;
  print_warnings(saved.warnings);
  if (arguments.verifies()) {
    done.verification = verify(arguments);
    print_warnings(done.verification->warnings);
  }
  if (arguments.json != "-") print(to_text(done, standard_output_style()));
  if (!arguments.json.empty()) write_report(arguments.json, to_json(done));
  return !done.verification || done.verification->passed ? kWithinGate : kBeyondGate;
}

}  // namespace pdiff::cli
