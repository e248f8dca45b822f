#include "runtime/drift/device_files.h"

#include <algorithm>
#include <filesystem>

#include "runtime/drift/calibration.h"
#include "runtime/drift/device_samples.h"
#include "runtime/io/atomic_file.h"
#include "runtime/io/context.h"
#include "runtime/io/raw_tensor.h"
#include "runtime/precision/vendors/edge_quantization.h"
#include "runtime/precision/vendors/pulsar2_policy.h"

namespace pdiff {
namespace {

namespace fs = std::filesystem;

bool is_there(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// As declared, or as the emulated graph rounds it if `quantized`.
BufferFormat edge_format(const ValueInfo& value, const Emulation& emulation,
                         const std::map<std::string, EdgeQuantization>& edges, bool quantized) {
  if (!quantized || !is_float(value.dtype)) return {value.dtype};
  if (const auto held = emulation.formats.find(value.name); held != emulation.formats.end()) {
    const TensorFormat& own = held->second;
    require(!own.format.is_grouped(), "'{}' has many scales, which no raw file holds", value.name);
    if (!own.format.is_scaled()) return {own.format.element};
    return {own.format.element, along({own.scale}, 0, 0), along({static_cast<float>(own.zero_point)}, 0, 0)};
  }
  const auto edge = edges.find(value.name);
  if (edge == edges.end()) return {value.dtype};
  const int64_t rank = value.dims ? std::ssize(*value.dims) : 0;
  const EdgeQuantization& own = edge->second;
  return {own.codes, along(own.scales, own.axis, rank), along(own.zero_points, own.axis, rank)};
}

}  // namespace

DeviceFiles::DeviceFiles(const Model& model, const Emulation& emulation, const Pulsar2Config* config, FileLayout layout)
    : layout_(layout) {
  const Graph& graph = model.graph;
  const auto edges = layout.quantized ? quantized_edges(graph) : std::map<std::string, EdgeQuantization>{};
  bool narrows = false;
  const auto buffers_of = [&](const std::vector<ValueInfo>& values) {
    const std::vector<std::string> stems = file_stems(values);
    std::vector<Buffer> buffers;
    for (size_t i = 0; i < values.size(); ++i) {
      buffers.push_back({values[i].name, stems[i], edge_format(values[i], emulation, edges, layout.quantized)});
      narrows |= buffers.back().format.dtype != values[i].dtype;
    }
    return buffers;
  };
  inputs_ = buffers_of(graph.inputs);
  outputs_ = buffers_of(graph.outputs);
  require(narrows || !layout.quantized, "--quantized: no float input or output of {} is rounded; give a --precision",
          model.path);
  if (config == nullptr) return;
  require(!layout.quantized && !layout.channels_last,
          "the processors of a Pulsar2 config describe its files: leave out --quantized and --channels-last");
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto* processor = entry_for(config->input_processors, inputs_[i].name);
    require(processor == nullptr || !processor->is_opaque,
            "{}: the YUV, padded or sliced buffer of '{}' is not modelled", config->path, inputs_[i].name);
    inputs_[i].format = pulsar2_input_buffer(*config, graph.inputs[i]).value_or(inputs_[i].format);
  }
  for (Buffer& output : outputs_) {
    const auto* processor = entry_for(config->output_processors, output.name);
    if (processor == nullptr) continue;
    require(!processor->is_opaque, "{}: the output_dtype of '{}' is not modelled", config->path, output.name);
    output.format.permutation = processor->permutation;
  }
}

BufferFormat DeviceFiles::format_for(const Buffer& buffer, const Shape& shape) const {
  BufferFormat format = buffer.format;
  if (layout_.channels_last && shape.size() == 4) format.permutation = {0, 2, 3, 1};
  if (layout_.channels_last && shape.size() == 5) format.permutation = {0, 1, 3, 4, 2};
  return format;
}

std::string DeviceFiles::input_path(const std::string& folder, size_t input) const {
  return fs::path(folder) / (inputs_.at(input).stem + ".bin");
}

std::string DeviceFiles::output_path(const std::string& folder, size_t output) const {
  const std::string named = fs::path(folder) / (outputs_.at(output).stem + ".bin");
  const std::string numbered = fs::path(folder) / fmt::format("out-{}.bin", output);
  const std::string& name = outputs_[output].name;
  require(is_there(named) || is_there(numbered), "the device's output '{}' is missing: there is no {} and no {}", name,
          named, numbered);
  require(named == numbered || is_there(named) != is_there(numbered),
          "both {} and {} could be the output '{}'; remove the stale one", named, numbered, name);
  return is_there(named) ? named : numbered;
}

Tensor DeviceFiles::encoded(size_t input, const Tensor& value) const {
  return within(fmt::format("input '{}'", inputs_.at(input).name),
                [&] { return encode_buffer(value, format_for(inputs_[input], value.shape())); });
}

void DeviceFiles::write_inputs(const std::string& folder, const std::vector<Tensor>& values) const {
  make_folder(folder);
  for (size_t i = 0; i < values.size(); ++i) write_file(input_path(folder, i), to_raw(encoded(i, values[i])).view);
}

void DeviceFiles::check_inputs(const std::string& folder, const std::vector<Tensor>& values) const {
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string path = input_path(folder, i);
    if (!is_there(path)) continue;
    require(within(path, [&] { return map_file(path); }).view == to_raw(encoded(i, values[i])).view,
            "{} is not the input of this comparison; give the precision, input and file options that wrote it", path);
    for (size_t output = 0; output < outputs_.size(); ++output) {
      const std::string result = output_path(folder, output);
      // Copying a folder back from a board writes its files in any order.
      constexpr std::chrono::seconds kCopyTime(2);
      require(fs::last_write_time(result) + kCopyTime >= fs::last_write_time(path),
              "{} is older than the input {}, so it is stale; run the device again", result, path);
    }
  }
}

Tensor DeviceFiles::read_output(const std::string& folder, size_t output, const Shape& shape) const {
  const std::string path = output_path(folder, output);
  return within(path, [&] {
    const BufferFormat format = format_for(outputs_[output], shape);
    const TensorType type{format.dtype, buffer_shape(shape, format)};
    const Bytes bytes = map_file(path);
    require(std::ssize(bytes.view) == raw_size(type), "it has {} bytes, but '{}' as {} {} takes {}{}",
            bytes.view.size(), outputs_[output].name, name_of(type.dtype), Listed{type.shape}, raw_size(type),
            layout_.quantized ? "" : "; for integer codes or 16-bit floats give --quantized");
    return decode_buffer(from_raw(type, bytes), format);
  });
}

std::string sample_folder(const std::string& folder, int64_t sample, int64_t samples) {
  return samples == 1 ? folder : (fs::path(folder) / std::to_string(sample)).native();
}

void make_folder(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  require(!error, "cannot make the folder {}: {}", folder, error.message());
}

WrittenInputs write_device_inputs(const Model& model, const RunOptions& options, FileLayout layout,
                                  const std::string& folder) {
  Policy policy = resolve_policy(options.policy, "fp32", {&model});
  const Samples samples = open_job_samples({&model}, options.policy, options.inputs);
  WrittenInputs written{.samples = samples.count, .assumptions = samples.assumptions, .warnings = samples.warnings};
  Emulation emulation;
  if (layout.quantized) {
    for (std::string& line : calibrate(policy, model, options.policy, model, options.inputs, samples)) {
      written.assumptions.push_back(std::move(line));
    }
    emulation = plan_emulation(model, policy);
  }
  const DeviceFiles files(model, emulation, options.policy.pulsar2.get(), layout);
  std::string list;
  for (int64_t index = 0; index < samples.count; ++index) {
    const std::vector<Tensor> values = samples.get(index).inputs;
    const std::string place = sample_folder(folder, index, samples.count);
    files.write_inputs(place, values);
    list += fmt::format("{}\n", index);
    for (size_t i = 0; index == 0 && i < values.size(); ++i) {
      const BufferFormat format = files.format_for(files.inputs()[i], values[i].shape());
      written.files.push_back(
          {files.inputs()[i].name, files.input_path(place, i), buffer_shape(values[i].shape(), format), format});
    }
  }
  if (samples.count > 1) write_file(fs::path(folder) / "list.txt", list);
  return written;
}

}  // namespace pdiff
