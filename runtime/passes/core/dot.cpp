#include "runtime/passes/core/dot.h"

#include <fmt/format.h>

#include <filesystem>
#include <unordered_map>

#include "runtime/io/atomic_file.h"

namespace pdiff::passes {
namespace {

/// Within quotes, Graphviz gives a meaning to backslashes and to entities.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    if (c == '&') {
      result += "&amp;";
    } else {
      result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return result;
}

/// Tensors that no node makes are listed in their readers.
std::string to_dot(const std::vector<Node>& nodes) {
  std::string text = "digraph model {\n  node [shape=box];\n";
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const std::string& output : nodes[index].outputs) producers.emplace(output, index);
  }
  for (size_t index = 0; index < nodes.size(); ++index) {
    const Node& node = nodes[index];
    std::string label = escaped(node.op) + "\\n" + escaped(node.label());
    for (const std::string& name : names_read_by(node)) {
      if (const auto producer = producers.find(name); producer != producers.end()) {
        text += fmt::format("  n{} -> n{};\n", producer->second, index);
      } else {
        label += "\\nreads " + escaped(name);
      }
    }
    text += fmt::format("  n{} [label=\"{}\"];\n", index, label);
  }
  return text + "}\n";
}

}  // namespace

void DotDump::write(const Network& network, const std::string& stage) {
  if (folder_.empty()) return;
  std::filesystem::create_directories(folder_);
  write_file(fmt::format("{}/{}-{}.dot", folder_, count_++, stage), to_dot(network.nodes()));
}

}  // namespace pdiff::passes
