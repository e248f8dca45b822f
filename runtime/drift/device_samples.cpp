#include "runtime/drift/device_samples.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/graph/suggest.h"
#include "runtime/inputs/generate.h"
#include "runtime/inputs/sizes.h"
#include "runtime/io/context.h"
#include "runtime/io/image.h"
#include "runtime/precision/vendors/pulsar2_policy.h"

namespace pdiff {
namespace {

using Dataset = Pulsar2Config::Dataset;

/// Those of `input_shapes`, under the sizes that the user gave.
Sizes configured_sizes(const Pulsar2Config& config, const Model& model, Sizes sizes) {
  for (const ValueInfo& input : model.graph.inputs) {
    const auto given = config.input_shapes.find(input.name);
    if (given == config.input_shapes.end() || !input.dims) continue;
    const Shape& shape = given->second;
    require(std::ranges::equal(*input.dims, shape, [](const Dim& dim, int64_t n) { return dim.size.value_or(n) == n; }),
            "{}: input_shapes gives '{}' the shape {}, but the model takes {}", config.path, input.name, Listed{shape},
            declared_shape(input));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!(*input.dims)[axis].size) sizes.emplace(axis_name(input, axis), shape[axis]);
    }
  }
  return sizes;
}

/// The two neighbours of a position, and the weight of the second. Pixel centres are aligned, as in OpenCV.
struct Tap {
  Tap(int64_t position, int64_t from, int64_t to) {
    const double at = std::clamp((double(position) + 0.5) * double(from) / double(to) - 0.5, 0.0, double(from - 1));
    first = static_cast<int64_t>(at);
    second = std::min(first + 1, from - 1);
    weight = at - double(first);
  }

  int64_t first;
  int64_t second;
  double weight;
};

/// Bilinear, with whole levels.
Tensor resized(const Tensor& rgb, const Shape& shape, bool channels_last, bool in_rgb_order) {
  const int64_t channels = shape[channels_last ? 3 : 1];
  const int64_t height = shape[channels_last ? 1 : 2];
  const int64_t width = shape[channels_last ? 2 : 3];
  const auto pixels = rgb.values<uint8_t>();
  Tensor result(DType::f32, shape);
  const auto levels = result.values<float>();
  for (int64_t i = 0; i < shape[0] * height * width; ++i) {
    const Tap row(i / width % height, rgb.shape()[0], height);
    const Tap column(i % width, rgb.shape()[1], width);
    const auto colour = [&](int64_t c) {
      const auto across = [&](int64_t y) {
        const auto at = [&](int64_t x) { return double(pixels[(y * rgb.shape()[1] + x) * 3 + c]); };
        return std::lerp(at(column.first), at(column.second), column.weight);
      };
      return std::lerp(across(row.first), across(row.second), row.weight);
    };
    for (int64_t c = 0; c < channels; ++c) {
      const double level =
          channels == 1 ? 0.299 * colour(0) + 0.587 * colour(1) + 0.114 * colour(2) : colour(in_rgb_order ? c : 2 - c);
      const int64_t plane = height * width;
      levels[channels_last ? i * channels + c : (i / plane * channels + c) * plane + i % plane] =
          static_cast<float>(std::round(level));
    }
  }
  return result;
}

Tensor read_image(const Bytes& bytes, const Pulsar2Config& config, const Dataset& dataset, const ValueInfo& input) {
  const auto* processor = entry_for(config.input_processors, input.name);
  const bool channels_last = processor != nullptr && processor->tensor_channels_last;
  require(input.dims && input.dims->size() == 4, "'{}' is no image, which has four axes", input.name);
  for (size_t axis = 1; axis < 4; ++axis) {
    require((*input.dims)[axis].size.has_value(), "'{}' has the free shape {}; set input_shapes", input.name,
            declared_shape(input));
  }
  const Shape shape = shape_of(input, {});
  const int64_t channels = shape[channels_last ? 3 : 1];
  require(channels == 1 || channels == 3, "'{}' has {} channels as {}, not 1 or 3; set its tensor_layout", input.name,
          channels, channels_last ? "NHWC" : "NCHW");
  const Tensor levels =
      resized(decode_image(bytes.view), shape, channels_last, processor != nullptr && processor->tensor_is_rgb);
  return conform(decode_buffer(levels, {.mean = per_input_channel(dataset.mean, input, channels_last),
                                        .deviation = per_input_channel(dataset.deviation, input, channels_last)}),
                 input);
}

/// In the order of their names, up to the dataset's size.
std::vector<File> list_dataset(const Pulsar2Config& config, const Dataset& dataset) {
  require(dataset.format != Dataset::Format::numpy_object,
          "NumpyObject files are pickles, which can run code and are not opened. Save each sample with "
          "np.savez(f'samples/{{i}}.npz', **np.load(file, allow_pickle=True).item()) and give --calibration samples");
  require(!dataset.path.empty(), "there is no calibration_dataset");
  const std::vector<std::vector<std::string_view>> extensions{{".png", ".jpg", ".jpeg"}, {".npy"}, {".bin"}};
  const std::vector<std::string_view>& wanted = extensions.at(static_cast<size_t>(dataset.format));
  const std::string path = config.locate(dataset.path);
  std::vector<File> files = list_files(path, wanted);
  require(!files.empty(), "{} holds no {} file; check calibration_format, which is Image unless set", path,
          wanted.size() == 1 ? wanted[0] : ".png or .jpg");
  std::ranges::stable_sort(files, [](const File& a, const File& b) { return natural_less(a.stem(), b.stem()); });
  if (dataset.size && *dataset.size < std::ssize(files)) files.resize(*dataset.size);
  return files;
}

void check_names(const Model& model, const InputOptions& options) {
  const std::vector<std::string> inputs = names_of(model.graph.inputs);
  for (const auto& entry : options.values) {
    if (std::ranges::contains(inputs, entry.first)) continue;
    fail("--set: {} has no input '{}'{}", model.path, entry.first, suggest(entry.first, inputs));
  }
}

/// The files of one input. It has none if its value is set.
struct Source {
  ValueInfo input;
  Dataset dataset;
  std::vector<File> files;
};

/// Files of equal names make a sample. Archives that have no name in common pair up in order.
void check_pairing(const Source& first, const Source& other, std::vector<std::string>& warnings) {
  std::set<std::string> names;
  for (const File& file : first.files) names.insert(file.stem());
  const size_t count = std::min(first.files.size(), other.files.size());
  const bool capped = std::ssize(first.files) == first.dataset.size || std::ssize(other.files) == other.dataset.size;
  require(first.files.size() == other.files.size() || capped, "{} holds {} samples, but {} holds {}",
          first.dataset.path, first.files.size(), other.dataset.path, other.files.size());
  if (std::ranges::none_of(other.files, [&](const File& file) { return names.contains(file.stem()); })) {
    warnings.push_back(fmt::format("{} and {} have no file name in common, which Pulsar2 needs; they pair up in order",
                                   first.dataset.path, other.dataset.path));
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    require(first.files[i].stem() == other.files[i].stem(), "the archives need equal file names, but {} meets {}",
            first.files[i].place, other.files[i].place);
  }
}

Sample read_sample(const Pulsar2Config& config, const std::vector<Source>& sources, const InputOptions& options,
                   int64_t index) {
  Sample sample{.inputs = std::vector<Tensor>(sources.size())};
  Sizes sizes = options.dims;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Source& source = sources[i];
    if (source.files.empty()) continue;
    const File& file = source.files.at(index);
    const Bytes bytes = within(file.place, file.read);
    if (source.dataset.format == Dataset::Format::image) {
      sample.inputs[i] = within(file.place, [&] { return read_image(bytes, config, source.dataset, source.input); });
    } else {
      const auto form =
          source.dataset.format == Dataset::Format::numpy ? StoredTensor::Form::npy : StoredTensor::Form::raw;
      sample.inputs[i] = decode_as({form, file.stem(), file.place, bytes}, source.input, options.dims);
    }
    for (size_t axis = 0; source.input.dims && axis < source.input.dims->size(); ++axis) {
      sizes[axis_name(source.input, axis)] = sample.inputs[i].shape()[axis];
    }
    if (sample.name.empty()) sample.name = file.path.substr(0, file.path.rfind('.'));
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    const ValueInfo& input = sources[i].input;
    if (sources[i].files.empty())
      sample.inputs[i] = filled_input(input, shape_of(input, sizes), options.values.at(input.name));
  }
  return sample;
}

}  // namespace

bool calibrates_on_archives(const PolicyOptions& policy) {
  return policy.pulsar2 && !policy.pulsar2->already_quantized && !policy.pulsar2->datasets.empty() &&
         policy.calibration.empty();
}

bool runs_on_archives(const PolicyOptions& policy, const InputOptions& inputs) {
  return calibrates_on_archives(policy) && policy.pulsar2->sample_folder.empty() && inputs.path.empty() &&
         inputs.ranges.empty();
}

Samples open_archives(const Pulsar2Config& config, const Model& model, const InputOptions& inputs) {
  const InputOptions options{.dims = configured_sizes(config, model, inputs.dims), .values = inputs.values};
  check_names(model, options);
  const auto sources = std::make_shared<std::vector<Source>>();
  Samples samples{.count = INT64_MAX};
  std::optional<size_t> first;
  for (ValueInfo input : model.graph.inputs) {
    for (size_t axis = 0; input.dims && axis < input.dims->size(); ++axis) {
      const auto size = options.dims.find(axis_name(input, axis));
      if (size != options.dims.end()) (*input.dims)[axis].size = size->second;
    }
    Source& source = sources->emplace_back(Source{input});
    if (options.values.contains(input.name)) continue;
    within(fmt::format("{}: the calibration data of '{}'", config.path, input.name), [&] {
      const Dataset* dataset = entry_for(config.datasets, input.name);
      if (dataset == nullptr) fail("quant.input_configs has no entry for it");
      source.dataset = *dataset;
      source.files = list_dataset(config, *dataset);
      if (first) check_pairing((*sources)[*first], source, samples.warnings);
    });
    first = first.value_or(sources->size() - 1);
    samples.count = std::min(samples.count, std::ssize(source.files));
  }
  if (!first) samples.count = 1;
  samples.get = [config, sources, options](int64_t index) { return read_sample(config, *sources, options, index); };
  return samples;
}

Samples open_job_samples(const std::vector<const Model*>& models, const PolicyOptions& policy, InputOptions inputs) {
  if (!policy.pulsar2) return open_samples(models, inputs);
  const Pulsar2Config& config = *policy.pulsar2;
  if (runs_on_archives(policy, inputs)) {
    Samples samples = open_archives(config, *models.front(), inputs);
    samples.count = std::min(samples.count, inputs.samples.value_or(INT64_MAX));
    return samples;
  }
  inputs.dims = configured_sizes(config, *models.front(), inputs.dims);
  if (inputs.path.empty() && inputs.ranges.empty() && !config.sample_folder.empty()) {
    inputs.path = within(config.path + ": quant.input_sample_dir", [&] { return config.locate(config.sample_folder); });
  }
  return open_samples(models, inputs);
}

}  // namespace pdiff
