// Drives the writer for test_model_writer.py: resave_model IN OUT [EDIT [ARGUMENT]]...

#include <cstdio>
#include <deque>
#include <string>

#include "runtime/graph/convert.h"
#include "runtime/graph/error.h"
#include "runtime/io/atomic_file.h"
#include "runtime/io/model_file.h"

using namespace pdiff;

namespace {

/// A lazy weight that carries the old one's origin, as a pass would make it.
Weight negated(const Weight& old) {
  const auto load = [old] {
    const Tensor before = old.read_once();
    Tensor after(DType::f32, before.shape());
    for (int64_t i = 0; i < after.size(); ++i) after.values<float>()[i] = -before.values<float>()[i];
    return after;
  };
  return {old.type(), load, old.origin()};
}

void resave(std::deque<std::string> arguments) {
  const auto next = [&] {
    std::string argument = arguments.at(0);
    arguments.pop_front();
    return argument;
  };
  Model model = load_model(next());
  const std::string output = next();
  auto& weights = model.graph.initializers;
  SaveOptions options;
  while (!arguments.empty()) {
    const std::string edit = next();
    if (edit == "negate") {
      Weight& weight = weights.at(next());
      weight = negated(weight);
    } else if (edit == "negate-all") {
      for (auto& entry : weights) entry.second = negated(entry.second);
    } else if (edit == "convert") {
      Weight& weight = weights.at(next());
      weight = Weight(convert(weight.tensor(), dtype_from_onnx(std::stoi(next()))));
    } else if (edit == "add") {
      weights.emplace(next(), Weight(Tensor::zeros(DType::f32, {1000})));
    } else if (edit == "opset") {
      model.opsets[""] = std::stoi(next());
    } else if (edit == "copy-sidecars") {
      options.copy_sidecars = true;
    } else {
      require(edit == "through-memory", "unknown edit {}", edit);
      return write_file(output, serialize_model(parse_model(serialize_model(model))));
    }
  }
  for (const std::string& warning : save_model(model, output, options).warnings) std::puts(warning.c_str());
}

}  // namespace

int main(int argc, char** argv) {
  try {
    resave({argv + 1, argv + argc});
  } catch (const Error& error) {
    std::puts(error.what());
    return 2;
  }
}
