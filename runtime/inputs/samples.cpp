#include "runtime/inputs/samples.h"

#include <algorithm>
#include <memory>

#include "runtime/graph/suggest.h"
#include "runtime/inputs/generate.h"
#include "runtime/inputs/sample_files.h"
#include "runtime/io/context.h"

namespace pdiff {
namespace {

void check_options(const JobInputs& job, const InputOptions& options) {
  const std::string& path = job.models.front()->path;
  const std::vector<std::string> inputs = names_of(job.inputs);
  std::vector<std::string> axes;
  for (const ValueInfo& input : job.inputs) {
    for (size_t axis = 0; input.dims && axis < input.dims->size(); ++axis) {
      if (!(*input.dims)[axis].size) axes.push_back(axis_name(input, axis));
    }
  }
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  const auto index_of = [&](std::string_view option, std::string_view kind, const std::string& name,
                            const std::vector<std::string>& known) {
    const auto found = std::ranges::find(known, name);
    if (found == known.end()) fail("{}: {} has no {} '{}'{}", option, path, kind, name, suggest(name, known));
    return found - known.begin();
  };
  for (const auto& [name, size] : options.dims) {
    index_of("--dim", "free axis", name, axes);
    require(size >= 0, "--dim {}: a size cannot be negative", name);
  }
  for (const auto& entry : options.values) {
    const ValueInfo& input = job.inputs[index_of("--set", "input", entry.first, inputs)];
    require(input.dtype != DType::undefined, "--set {}: this input is not a numeric tensor", input.name);
    within("--set " + input.name, [&] { filled_input(input, {}, entry.second); });
  }
  for (const auto& [name, range] : options.ranges) {
    index_of("--range", "input", name, inputs);
    require(!options.values.contains(name), "input '{}' has both --set and --range", name);
  }
  require(options.samples.value_or(1) >= 1, "--samples must be at least 1");
}

/// Turns a sample's files into the first model's inputs.
class SampleReader {
 public:
  SampleReader(const JobInputs& job, const InputOptions& options) : job_(job), options_(options) {
    options_.dims.insert(job.fixed.begin(), job.fixed.end());
    const Graph& graph = job.models.front()->graph;
    samples_ = find_samples(options.path, names_of(job.inputs), names_of(graph.outputs), "output");
    for (size_t m = 0; m < job.models.size(); ++m) {
      std::vector<std::string>& names = spellings_.emplace_back(names_of(job.inputs));
      for (size_t i = 0; i < job.matchings[m].sources.size(); ++i) {
        const ValueInfo& input = job.models[m]->graph.inputs[i];
        const size_t source = job.matchings[m].sources[i].value();
        names[source] = input.name;
        if (input.dtype == DType::bf16) bf16_inputs_.push_back(source);
      }
    }
    job_.models.clear();  // samples may outlive them
  }

  int64_t count() const { return std::min<int64_t>(std::ssize(samples_), options_.samples.value_or(INT64_MAX)); }

  Sample read(int64_t index, std::vector<std::string>& assumptions) const {
    const SampleFiles& files = samples_.at(index);
    const std::vector<StoredTensor> stored = files.read();
    const Matching matching = match(stored);
    Sample sample{files.name, std::vector<Tensor>(job_.inputs.size())};
    Sizes sizes = options_.dims;
    for (size_t i = 0; i < job_.inputs.size(); ++i) {
      ValueInfo input = job_.inputs[i];
      if (options_.values.contains(input.name)) continue;
      if (!matching.sources[i]) fail_missing(files, input.name, stored);
      const StoredTensor& source = stored[*matching.sources[i]];
      const bool is_raw = source.form == StoredTensor::Form::raw;
      // 16-bit codes are bfloat16 if any of the models says so.
      if (!is_raw && input.dtype == DType::f32 && std::ranges::contains(bf16_inputs_, i)) {
        input.dtype = DType::bf16;
      }
      const Tensor& tensor = sample.inputs[i] = decode_as(source, input, options_.dims);
      for (size_t axis = 0; input.dims && axis < input.dims->size(); ++axis) {
        sizes[axis_name(input, axis)] = tensor.shape()[axis];
      }
      if (is_raw) {
        assumptions.push_back(
            fmt::format("raw '{}' is read as {} {}", source.name, name_of(input.dtype), Listed{tensor.shape()}));
      }
    }
    for (size_t i = 0; i < job_.inputs.size(); ++i) {
      const ValueInfo& input = job_.inputs[i];
      if (sample.inputs[i].defined()) continue;
      sample.inputs[i] = filled_input(input, shape_of(input, sizes), options_.values.at(input.name));
    }
    if (matching.by_position) assumptions.emplace_back("the sample's tensors are matched to the inputs by position");
    return sample;
  }

 private:
  /// Tries each model's names, with and without the inputs that `--set` gives.
  Matching match(const std::vector<StoredTensor>& stored) const {
    std::optional<Matching> best;
    for (const std::vector<std::string>& names : spellings_) {
      for (const bool with_set : {true, false}) {
        std::vector<size_t> places;
        std::vector<std::string> wanted;
        for (size_t i = 0; i < names.size(); ++i) {
          if (!with_set && is_set(i)) continue;
          places.push_back(i);
          wanted.push_back(names[i]);
        }
        const Matching found = match_tensors(wanted, stored);
        Matching matching{std::vector<std::optional<size_t>>(names.size()), found.by_position};
        for (size_t i = 0; i < places.size(); ++i) matching.sources[places[i]] = found.sources[i];
        if (!best || quality(matching) > quality(*best)) best = matching;
        // A tensor that belongs to a set input must not go to another by position.
        if (std::ranges::any_of(places, [&](size_t i) { return is_set(i) && matching.sources[i]; })) break;
      }
    }
    return best.value();
  }

  bool is_set(size_t input) const { return options_.values.contains(job_.inputs[input].name); }

  std::pair<int, bool> quality(const Matching& matching) const {
    int served = 0;
    for (size_t i = 0; i < matching.sources.size(); ++i) served += matching.sources[i] || is_set(i);
    return {served, !matching.by_position};
  }

  [[noreturn]] static void fail_missing(const SampleFiles& files, const std::string& input,
                                        const std::vector<StoredTensor>& stored) {
    std::vector<std::string> names;
    names.reserve(stored.size());
    for (const StoredTensor& tensor : stored)
      names.push_back(tensor.proto.name.empty() ? tensor.name : tensor.proto.name);
    fail("{0}: input '{1}' is missing (it holds {2}); add it, or give --set {1}=VALUE", files.place, input,
         names.empty() ? "no arrays" : quoted_list(names));
  }

  JobInputs job_;
  InputOptions options_;
  std::vector<SampleFiles> samples_;
  std::vector<std::vector<std::string>> spellings_;  // what each model calls the inputs
  std::vector<size_t> bf16_inputs_;
};

Samples read_samples(const JobInputs& job, const InputOptions& options) {
  require(options.ranges.empty(), "--range applies to generated inputs, but they are read from {}", options.path);
  const auto reader = std::make_shared<const SampleReader>(job, options);
  Samples samples{.count = reader->count()};
  reader->read(0, samples.assumptions);
  samples.get = [reader](int64_t index) {
    std::vector<std::string> already_reported;
    return reader->read(index, already_reported);
  };
  return samples;
}

}  // namespace

Samples open_samples(const std::vector<const Model*>& models, const InputOptions& options) {
  const JobInputs job(models);
  check_options(job, options);
  Samples samples = options.path.empty() ? generate_samples(job, options) : read_samples(job, options);
  for (size_t m = 1; m < models.size(); ++m) {
    for (size_t i = 0; i < job.matchings[m].sources.size(); ++i) {
      const std::string& name = models[m]->graph.inputs[i].name;
      const std::string& source = job.inputs[job.matchings[m].sources[i].value()].name;
      if (name != source) samples.assumptions.push_back(fmt::format("input '{}' gets the data of '{}'", name, source));
    }
  }
  return samples;
}

std::vector<Tensor> adapt_inputs(const Sample& sample, const Model& from, const Model& to) {
  const Matching matching = match_inputs(from, to);
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < to.graph.inputs.size(); ++i) {
    const ValueInfo& input = to.graph.inputs[i];
    inputs.push_back(within(fmt::format("{}: input '{}'", to.path, input.name),
                            [&] { return conform(sample.inputs.at(matching.sources[i].value()), input); }));
  }
  return inputs;
}

}  // namespace pdiff
