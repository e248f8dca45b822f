// Runs the command's own code in this process, with data in memory in place of files.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cmath>
#include <optional>

#include "kernels/isa.h"
#include "kernels/parallel.h"
#include "kernels/rounding.h"
#include "runtime/drift/shared_job.h"
#include "runtime/exec/stopwatch.h"
#include "runtime/graph/error.h"
#include "runtime/io/memory_files.h"
#include "runtime/precision/number_format.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/report/text.h"

namespace pdiff {
namespace {

namespace py = pybind11;

/// A Python object's bytes. Any thread may let go of them.
class Borrowed : public Storage {
 public:
  explicit Borrowed(const py::handle& object) {
    if (PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_SIMPLE) != 0) throw py::error_already_set();
  }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() override {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyBuffer_Release(&buffer_);
    PyGILState_Release(state);
  }

  std::string_view view() const { return {static_cast<const char*>(buffer_.buf), static_cast<size_t>(buffer_.len)}; }

 private:
  Py_buffer buffer_{};
};

Bytes borrow(const py::handle& object) {
  const auto storage = std::make_shared<const Borrowed>(object);
  return {storage->view(), storage};
}

std::vector<NamedTensor> read_sample(const py::handle& samples, int64_t index) {
  const py::gil_scoped_acquire gil;
  std::vector<NamedTensor> tensors;
  for (const py::handle& array : py::list(samples[py::int_(index)])) {
    const auto [name, type, shape, data] = array.cast<std::tuple<std::string, int, Shape, py::object>>();
    const Bytes bytes = borrow(data);
    const auto* start = reinterpret_cast<const std::byte*>(bytes.view.data());
    tensors.push_back({name, Tensor(dtype_from_onnx(type), shape, bytes.storage, start)});
  }
  return tensors;
}

/// Undoes what a command does to the process. Commands never overlap, but reading a sample may start another.
class ProcessSettings {
 public:
  ProcessSettings() { ++depth; }
  ProcessSettings(const ProcessSettings&) = delete;
  ProcessSettings& operator=(const ProcessSettings&) = delete;
  ~ProcessSettings() {
    if (kernels::thread_count() != threads_) kernels::set_thread_count(depth == 1 ? 0 : threads_);
    kernels::set_isa(isa_);
    set_memory_limit(memory_);
    if (--depth == 0) release_protected_files();
  }

 private:
  static inline int depth = 0;
  int threads_ = kernels::thread_count();
  kernels::Isa isa_ = kernels::active_isa();
  int64_t memory_ = memory_limit();
};

/// Names in a model need not be UTF-8.
py::object decoded(const std::string& text) { return py::bytes(text).attr("decode")("utf-8", "replace"); }

using Task = std::tuple<std::vector<std::string>, int64_t, int64_t>;

/// What the command made, or for a task that stops it at a pass, the samples of that pass and the parts measured.
py::tuple run_command(std::vector<std::string> words, const py::dict& files, const py::dict& samples,
                      const std::vector<std::string>& results, const std::optional<Task>& task) {
  MemoryFiles memory;
  for (const auto& [name, data] : files) memory.files[name.cast<std::string>()] = borrow(data);
  for (const std::string& name : results) memory.files[name] = {};
  for (const auto& entry : samples) {
    memory.samples[entry.first.cast<std::string>()] = {
        static_cast<int64_t>(py::len(entry.second)),
        [list = entry.second](int64_t index) { return read_sample(list, index); }};
  }
  cli::Capture capture;
  capture.progress = [since = Stopwatch()](double /*share*/) mutable {
    constexpr double kSignalSeconds = 0.05;  // taking the GIL from a busy thread costs 5 ms
    if (since.seconds() < kSignalSeconds) return;
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    since = Stopwatch();
  };
  std::vector<char*> argv;
  argv.reserve(words.size());
  for (std::string& word : words) argv.push_back(word.data());

  int status = 0;
  try {
    const py::gil_scoped_release released;
    const ProcessSettings settings;
    const SharedJob job(task
                            ? std::optional(SharedJob::Task{std::get<0>(*task), std::get<1>(*task), std::get<2>(*task)})
                            : std::nullopt);
    status = cli::run_command_line(static_cast<int>(argv.size()), argv.data(), "", "", cli::add_commands);
  } catch (const SharedJob::Stopped& stopped) {
    py::list parts;
    for (const std::string& part : stopped.parts) parts.append(py::bytes(part));
    return py::make_tuple(stopped.samples, parts);
  } catch (const std::runtime_error& error) {  // also what the parser and the file system throw
    throw Error(decoded(printable(error.what())).cast<std::string>());
  }

  py::list warnings;
  for (const std::string& warning : capture.warnings) warnings.append(decoded(warning));
  py::dict written;
  for (const std::string& name : results) written[py::str(name)] = py::bytes(memory.files[name].view);
  return py::make_tuple(status == cli::kWithinGate, decoded(capture.text), warnings, written);
}

py::dict options_of(const std::string& command) {
  py::dict kinds;
  for (const auto& [name, kind] : cli::list_options(command, cli::add_commands)) {
    kinds[py::str(name)] = kind == cli::OptionKind::flag     ? "flag"
                           : kind == cli::OptionKind::single ? "single"
                                                             : "repeated";
  }
  return kinds;
}

kernels::Rounding rounding_named(const std::string& name, bool saturate) {
  const NumberFormat format = format_named(name);
  require(!format.is_grouped(), "{} has a scale for each channel or block, which only a model's layers define", name);
  if (const auto range = range_of(format.element)) return kernels::Rounding::to(*range);
  const auto narrow = format_of(format.element);
  return narrow ? kernels::Rounding::to(*narrow, saturate) : kernels::Rounding{};
}

void round_values(const py::buffer& source, const py::buffer& target, const std::string& format,
                  std::optional<float> scale, int32_t zero_point, bool saturate) {
  const kernels::Rounding rounding = rounding_named(format, saturate);
  const bool is_integer = rounding.kind == kernels::Rounding::Kind::integer;
  require(scale || !is_integer, "{} needs a scale", format);
  require(!scale || (std::isfinite(*scale) && *scale > 0), "a scale is a positive float32");
  require(zero_point >= rounding.range.min && zero_point <= rounding.range.max, "{} cannot have the zero point {}",
          format, zero_point);
  const py::buffer_info from = source.request();
  const py::buffer_info to = target.request(true);
  const std::span x(static_cast<const float*>(from.ptr), from.size);
  const std::span y(static_cast<float*>(to.ptr), to.size);
  const py::gil_scoped_release released;
  if (!scale) return kernels::round_values(x, y, rounding);
  kernels::quantize_dequantize(x, y, {rounding, {&*scale, 1}, {&zero_point, 1}});
}

}  // namespace
}  // namespace pdiff

PYBIND11_MODULE(_core, module) {
  module.attr("__version__") = PDIFF_VERSION;
  pybind11::register_local_exception<pdiff::Error>(module, "Error").doc() =
      "Trouble with a model, an input or an option.";
  module.def("run_command", &pdiff::run_command);
  module.def("merge",
             [](const std::vector<std::string>& parts) { return pybind11::bytes(pdiff::SharedJob::merge(parts)); });
  module.def("options_of", &pdiff::options_of);
  module.def("round_values", &pdiff::round_values);
}
