#include "runtime/drift/calibration.h"
#include "runtime/drift/device_samples.h"
#include "runtime/exec/executor.h"
#include "runtime/precision/conversion.h"
#include "runtime/precision/description.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/options.h"
#include "tools/cli/write_model.h"

namespace pdiff::cli {
namespace {

struct Arguments : WriteArguments {
  PolicyOptions policy;
  bool keep_io_types = false;
};

Model convert(const Arguments& arguments, const Model& model, PassReport& report) {
  report.begin(model);
  require_supported(model);
  check_weights(model);
  Policy policy = resolve_policy(arguments.policy, "fp32", {&model});
  report.note(describe(policy).front());
  if (policy.needs_ranges()) {
    const InputOptions& inputs = arguments.verification.inputs;
    const Samples samples =
        arguments.policy.calibration.empty() ? open_job_samples({&model}, arguments.policy, inputs) : Samples{};
    ProgressBar bar;
    const auto progress = [&](double share) { bar.update(share); };
    for (const std::string& note :
         calibrate(policy, model, arguments.policy, model, inputs, samples, progress, arguments.verifies())) {
      report.note(note);
    }
  }
  Emulation converted = convert_model(model, policy, arguments.keep_io_types);
  print_warnings(converted.warnings);
  if (!arguments.verifies()) report.note("The result was not run, and may drift or give NaN; --verify measures it.");
  report.end(converted.model);
  return std::move(converted.model);
}

}  // namespace

void add_convert(Command& root) {
  Command command = root.subcommand(
      "convert", "Write a model in bf16 or fp16, or with Q/DQ pairs, as it is emulated",
      "Examples:\n  precision-diff convert model.onnx -o bf16.onnx --precision bf16 --keep-fp32 rmsnorm\n"
      "  precision-diff convert model.onnx -o int8.onnx --precision int8 --calibration samples/");
  const auto arguments = std::make_shared<Arguments>();
  add_model_and_output(command, *arguments);
  command.flag("--keep-io-types", arguments->keep_io_types,
               "Leave the inputs and outputs of a bf16 or fp16 model in float32");
  add_write_options(command, *arguments);
  add_policy_options(command, arguments->policy);
  command.action([arguments] {
    return rewrite_model(*arguments,
                         [&](const Model& model, PassReport& report) { return convert(*arguments, model, report); });
  });
}

}  // namespace pdiff::cli
