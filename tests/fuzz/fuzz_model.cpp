// Any bytes either load or raise pdiff::Error, and what loads can be written and loaded again.

#include <cstdlib>

#include "runtime/graph/error.h"
#include "runtime/io/model_file.h"

using namespace pdiff;

namespace {

void decode(const Weight& weight) {
  try {
    if (weight.tensor().type() != weight.type()) std::abort();
  } catch (const Error&) {
    return;
  }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  set_memory_limit(64 << 20);
  std::string written;
  size_t nodes = 0;
  try {
    const Model model = parse_model({reinterpret_cast<const char*>(data), size});
    for (const auto& entry : model.graph.initializers) decode(entry.second);
    for_each_node(model.graph, [](const Node& node) {
      for (const Attribute& attribute : node.attributes) {
        if (const auto* weight = std::get_if<Weight>(&attribute.value)) decode(*weight);
      }
    });
    nodes = model.graph.nodes.size();
    written = serialize_model(model);
  } catch (const Error&) {
    return 0;
  }
  if (parse_model(written).graph.nodes.size() != nodes) std::abort();
  return 0;
}
