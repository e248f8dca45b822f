// The commands and options that lead to an NPU.

#include "runtime/drift/compare.h"
#include "runtime/drift/device_export.h"
#include "runtime/drift/device_files.h"
#include "runtime/io/atomic_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/options.h"
#include "tools/report/device.h"

namespace pdiff::cli {
namespace {

struct Arguments {
  std::string model;
  std::string folder;
  ExportOptions options;
  FileLayout layout;
};

void add_layout_options(Command& command, FileLayout& layout) {
  command.flag("--quantized", layout.quantized, "Files hold the integer codes or 16-bit floats of the graph's edges");
  command.flag("--channels-last", layout.channels_last, "Files of rank 4 and 5 have their channels last");
}

void add_shared_options(Command& command, Arguments& arguments) {
  command.required_option("-o,--output", "FOLDER", arguments.folder, "Where to write");
  add_policy_options(command, arguments.options.run.policy);
  add_input_options(command, arguments.options.run.inputs);
  add_machine_options(command);
  command.group("Device");
}

}  // namespace

void add_device_options(Command& command, DeviceOptions& options) {
  command.group("Device");
  command.option("--device-outputs", "FOLDER", options.outputs, "Judge a device's NAME.bin or out-0.bin files");
  command.option("--runner", "COMMAND", options.runner,
                 "Start this for each sample, without a shell: it reads {inputs}/NAME.bin (or {input0}, {input1} and "
                 "so on) and writes into {outputs}");
  command.option(
      "--runner-timeout", "SECONDS", [&](const std::string& text) { options.timeout_seconds = parse_number(text); },
      "For each sample; 120 by default");
  add_layout_options(command, options.layout);
  command.flag("--no-gains", options.skip_gains,
               "Skip the runs that show what a clamped mask or each part of a Pulsar2 recipe gains");
}

void add_write_inputs(Command& root) {
  Command command = root.subcommand("write-inputs", "Write inputs as the raw .bin files that a device's runner reads",
                                    "Example:\n  precision-diff write-inputs model.onnx -o board --inputs sample.npz");
  const auto arguments = std::make_shared<Arguments>();
  command.positional("MODEL", arguments->model, "An ONNX file");
  add_shared_options(command, *arguments);
  add_layout_options(command, arguments->layout);
  command.action([arguments] {
    const WrittenInputs written = write_device_inputs(load_runnable({arguments->model})[0], arguments->options.run,
                                                      arguments->layout, arguments->folder);
    print(to_text(written, standard_output_style()));
    return kWithinGate;
  });
}

void add_export_pulsar2(Command& root) {
  Command command = root.subcommand(
      "export-pulsar2", "Write the static graph, build config and calibration tars for Pulsar2",
      "Example:\n  precision-diff export-pulsar2 model.onnx -o npu --keep-fp32 rmsnorm --calibration samples");
  const auto arguments = std::make_shared<Arguments>();
  command.positional("MODEL", arguments->model, "An ONNX file, or a folder of them");
  add_shared_options(command, *arguments);
  command.flag("--clamp-mask", arguments->options.clamp_mask, "Keep attention masks from setting a scale");
  command.action([arguments] {
    const std::vector<ExportedGraph> graphs = export_pulsar2(arguments->model, arguments->folder, arguments->options);
    write_file(arguments->folder + "/summary.json", to_json(graphs));
    print(to_text(graphs, standard_output_style()));
    return kWithinGate;
  });
}

}  // namespace pdiff::cli
