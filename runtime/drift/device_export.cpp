#include "runtime/drift/device_export.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "runtime/drift/calibration.h"
#include "runtime/drift/compare.h"
#include "runtime/drift/device_files.h"
#include "runtime/drift/device_samples.h"
#include "runtime/inputs/conform.h"
#include "runtime/io/archive.h"
#include "runtime/io/context.h"
#include "runtime/io/model_file.h"
#include "runtime/io/npy.h"
#include "runtime/io/raw_tensor.h"
#include "runtime/passes/optimize.h"
#include "runtime/precision/rounding_plan.h"
#include "runtime/precision/vendors/pulsar2_policy.h"
#include "runtime/precision/vendors/pulsar2_writer.h"

namespace pdiff {
namespace {

namespace fs = std::filesystem;

/// Pulsar2 selects layers by name, so each needs its own.
void name_nodes(Graph& graph) {
  std::set<std::string> taken;
  for (Node& node : graph.nodes) {
    if (node.name.empty()) node.name = node.label();
    if (taken.insert(node.name).second) continue;
    node.name += "_" + node.outputs.at(0);
    while (!taken.insert(node.name).second) node.name += '_';
  }
}

Samples calibration_samples(const Model& model, const RunOptions& options) {
  const std::vector<std::string>& paths = options.policy.calibration;
  require(paths.size() <= 1 && std::ranges::none_of(paths, is_ranges_file),
          "the calibration archives are made from one --calibration path of samples");
  if (calibrates_on_archives(options.policy)) return open_archives(*options.policy.pulsar2, model, options.inputs);
  InputOptions inputs = options.inputs;
  if (!paths.empty()) inputs.path = paths[0];
  return open_job_samples({&model}, options.policy, inputs);
}

void write_archives(const Model& model, const Samples& samples, const ExportedGraph& exported) {
  const std::vector<ValueInfo>& inputs = model.graph.inputs;
  std::vector<std::unique_ptr<ArchiveWriter>> archives;
  make_folder(exported.folder + "/calibration");
  for (const std::string& stem : file_stems(inputs)) {
    archives.push_back(std::make_unique<ArchiveWriter>(fmt::format("{}/calibration/{}.tar", exported.folder, stem),
                                                       ArchiveWriter::Format::tar));
  }
  for (int64_t index = 0; index < samples.count; ++index) {
    const Sample sample = samples.get(index);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& value = sample.inputs[i];
      const Shape& shape = exported.inputs.at(inputs[i].name);
      require(value.shape() == shape,
              "'{}' has the shape {} in sample '{}' and {} in the first; a static graph needs one", inputs[i].name,
              Listed{value.shape()}, sample.name, Listed{shape});
      archives[i]->add(fmt::format("{:05}.npy", index), {npy_header(value.type()), to_raw(value).view});
    }
  }
  for (const auto& archive : archives) archive->commit();
}

/// Reads the written files back, so that the figures are theirs.
void emulate_written(const Model& source, const Samples& judged, ExportedGraph& exported) {
  const std::vector<Model> written = load_runnable({exported.folder + "/model.onnx"});
  Pulsar2Config config = load_pulsar2_config(exported.folder + "/config.json");
  for (Pulsar2Config::Dataset& dataset : config.datasets) dataset.path = fs::absolute(exported.folder) / dataset.path;
  Variant variant{written.data(), pulsar2_policy(config, {written.data()})};
  variant.policy.ranges =
      std::make_shared<const Ranges>(measure_ranges(written[0], variant.policy, open_archives(config, written[0], {})));
  exported.outputs = run_side_by_side(source, {variant}, judged, TensorScope::outputs).runs.at(0).outputs;
}

ExportedGraph export_graph(const Model& model, const Policy& policy, const std::string& folder,
                           const ExportOptions& options) {
  require(narrowest_bits(model) == bits_of(DType::f32), "it is already narrower than float32; give the float32 export");
  const Samples samples = calibration_samples(model, options.run);
  ExportedGraph exported{.source = model.path,
                         .folder = folder,
                         .samples = samples.count,
                         .assumptions = samples.assumptions,
                         .warnings = samples.warnings};
  OptimizeOptions passes{.passes = {"simplify"}};
  if (options.clamp_mask) passes.passes.insert(passes.passes.begin(), "clamp-mask");
  const Sample first = samples.get(0);
  Model named = model;
  for (size_t i = 0; i < first.inputs.size(); ++i) {
    ValueInfo& input = named.graph.inputs[i];
    const Shape& shape = exported.inputs[input.name] = first.inputs[i].shape();
    require(input.dims.has_value(), "input '{}' declares no rank, so it cannot be made static", input.name);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Dim& dim = input.dims.value()[axis];
      if (dim.size) continue;
      dim.name = axis_name(input, axis);
      passes.dims[dim.name] = shape[axis];
    }
  }
  PassReport report;
  Model fixed = optimize(std::move(named), passes, report);
  name_nodes(fixed.graph);
  require_no_scales_in_subgraphs(fixed.graph, policy);
  exported.nodes_before = report.nodes_before;
  exported.nodes_after = report.nodes_after;
  const WrittenConfig config = write_pulsar2_config(fixed, policy, {.model = "model.onnx"});
  exported.float_layers = config.float_layers;

  write_archives(model, samples, exported);
  const SavedModel saved = save_model(fixed, folder + "/model.onnx", {.copy_sidecars = true});
  write_file(folder + "/config.json", config.json);
  for (const auto* lines : {&config.warnings, &saved.warnings}) {
    exported.warnings.insert(exported.warnings.end(), lines->begin(), lines->end());
  }
  if (samples.generated)
    exported.warnings.emplace_back("the archives hold generated data; give real samples with --calibration");
  const bool held_out = !options.run.inputs.path.empty() && !options.run.policy.calibration.empty();
  if (!held_out) exported.assumptions.emplace_back("it is judged on the calibration data, which flatters the result");
  emulate_written(model, held_out ? open_samples({&model}, options.run.inputs) : samples, exported);
  return exported;
}

/// The entry of a folder of samples that belongs to one graph.
std::string samples_of(const std::string& folder, const std::string& graph) {
  for (const char* extension : {"", ".npz", ".tar", ".tar.gz", ".zip"}) {
    const fs::path path = fs::path(folder) / (graph + extension);
    if (fs::exists(path)) return path;
  }
  fail("{} has no folder, .npz or archive named '{}' with this graph's samples", folder, graph);
}

/// Drops the sizes and values that this graph has no use for, and notes the others in `used`.
InputOptions inputs_for(const Model& model, InputOptions inputs, std::set<std::string>& used) {
  std::set<std::string> names;
  for (const ValueInfo& input : model.graph.inputs) {
    names.insert(input.name);
    for (size_t axis = 0; input.dims && axis < input.dims->size(); ++axis) names.insert(axis_name(input, axis));
  }
  const auto is_foreign = [&](const auto& entry) { return !names.contains(entry.first); };
  std::erase_if(inputs.dims, is_foreign);
  std::erase_if(inputs.values, is_foreign);
  std::erase_if(inputs.ranges, is_foreign);
  used.merge(names);
  return inputs;
}

/// At any depth, but not in hidden folders or in the destination.
std::vector<fs::path> graphs_in(const std::string& source, const std::string& destination) {
  std::error_code absent;
  require(!fs::equivalent(source, destination, absent), "write into another folder than that of the graphs");
  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator entry(source); entry != fs::recursive_directory_iterator(); ++entry) {
    if (entry->path().filename().native().starts_with('.') || fs::equivalent(*entry, destination, absent)) {
      entry.disable_recursion_pending();
    } else if (entry->path().extension() == ".onnx" && !entry->is_directory()) {
      files.push_back(*entry);
    }
  }
  std::ranges::sort(files);
  return files;
}

std::vector<ExportedGraph> export_folder(const std::string& source, const std::string& folder,
                                         const ExportOptions& options) {
  const std::vector<fs::path> files = graphs_in(source, folder);
  require(!files.empty(), "{} holds no .onnx file", source);
  std::vector<Model> models;
  std::vector<const Model*> all;
  models.reserve(files.size());
  all.reserve(files.size());
  for (const fs::path& file : files) all.push_back(&models.emplace_back(std::move(load_runnable({file.native()})[0])));
  const Policy policy = resolve_policy(options.run.policy, "u16", all);

  std::vector<ExportOptions> own(files.size(), options);
  std::vector<std::string> names;
  std::set<std::string> used;
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string& name = names.emplace_back(files[i].lexically_relative(source).replace_extension());
    RunOptions& run = own[i].run;
    run.inputs = inputs_for(models[i], run.inputs, used);
    if (!run.inputs.path.empty()) run.inputs.path = samples_of(run.inputs.path, name);
    for (std::string& path : run.policy.calibration) path = samples_of(path, name);
  }
  const auto require_used = [&](const auto& entries) {
    for (const auto& entry : entries)
      require(used.contains(entry.first), "no graph has an input or axis '{}'", entry.first);
  };
  require_used(options.run.inputs.dims);
  require_used(options.run.inputs.values);
  require_used(options.run.inputs.ranges);

  std::vector<ExportedGraph> exported;
  exported.reserve(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    exported.push_back(
        within(models[i].path, [&] { return export_graph(models[i], policy, fs::path(folder) / names[i], own[i]); }));
  }
  return exported;
}

}  // namespace

std::vector<ExportedGraph> export_pulsar2(const std::string& source, const std::string& folder,
                                          const ExportOptions& options) {
  require(options.run.policy.profile.empty() && options.run.policy.save_ranges.empty(),
          "--profile and --save-ranges do not go with a Pulsar2 build");
  if (fs::is_directory(source)) return export_folder(source, folder, options);
  const std::vector<Model> models = load_runnable({source});
  return {export_graph(models[0], resolve_policy(options.run.policy, "u16", {models.data()}), folder, options)};
}

}  // namespace pdiff
