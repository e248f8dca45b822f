#include "runtime/graph/graph.h"

#include <algorithm>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "runtime/graph/error.h"

namespace pdiff {

struct Weight::State {
  TensorType type;
  std::function<Tensor()> load;
  std::shared_ptr<const Origin> origin;
  std::mutex mutex;
  Tensor tensor;
};

Weight::Weight(Tensor tensor) : state_(std::make_shared<State>()) {
  state_->type = tensor.type();
  state_->tensor = std::move(tensor);
}

Weight::Weight(TensorType type, std::function<Tensor()> load, std::shared_ptr<const Origin> origin)
    : state_(std::make_shared<State>()) {
  state_->type = std::move(type);
  state_->load = std::move(load);
  state_->origin = std::move(origin);
}

const TensorType& Weight::type() const { return state_->type; }
const std::shared_ptr<const Origin>& Weight::origin() const { return state_->origin; }

const Tensor& Weight::tensor() const {
  const std::lock_guard lock(state_->mutex);
  if (!state_->tensor.defined()) state_->tensor = state_->load();
  return state_->tensor;
}

Tensor Weight::read_once() const {
  const std::lock_guard lock(state_->mutex);
  Tensor tensor = state_->tensor.defined() ? state_->tensor : state_->load();
  tensor.will_read();
  return tensor;
}

const std::string& Node::label() const { return name.empty() && !outputs.empty() ? outputs.front() : name; }

bool Node::has(std::string_view attribute) const {
  return std::ranges::any_of(attributes, [&](const Attribute& a) { return a.name == attribute; });
}

template <class T>
const T* Node::find(std::string_view attribute) const {
  for (const Attribute& candidate : attributes) {
    if (candidate.name != attribute) continue;
    const T* value = std::get_if<T>(&candidate.value);
    require(value != nullptr, "attribute '{}' has the wrong type", attribute);
    return value;
  }
  return nullptr;
}

template <class T>
const T& Node::get(std::string_view attribute) const {
  const T* value = find<T>(attribute);
  if (value == nullptr) fail("attribute '{}' is missing", attribute);
  return *value;
}

#define PDIFF_ATTRIBUTE_TYPE(T)                                               \
  template std::add_pointer_t<const T> Node::find<T>(std::string_view) const; \
  template std::add_lvalue_reference_t<const T> Node::get<T>(std::string_view) const;
PDIFF_ATTRIBUTE_TYPE(int64_t)
PDIFF_ATTRIBUTE_TYPE(float)
PDIFF_ATTRIBUTE_TYPE(std::string)
PDIFF_ATTRIBUTE_TYPE(std::vector<int64_t>)
PDIFF_ATTRIBUTE_TYPE(std::vector<float>)
PDIFF_ATTRIBUTE_TYPE(std::vector<std::string>)
PDIFF_ATTRIBUTE_TYPE(Weight)
PDIFF_ATTRIBUTE_TYPE(Subgraph)
#undef PDIFF_ATTRIBUTE_TYPE

int64_t Node::get_int(std::string_view attribute, int64_t fallback) const {
  const auto* value = find<int64_t>(attribute);
  return value != nullptr ? *value : fallback;
}

float Node::get_float(std::string_view attribute, float fallback) const {
  const auto* value = find<float>(attribute);
  return value != nullptr ? *value : fallback;
}

std::string Node::get_string(std::string_view attribute, std::string_view fallback) const {
  const auto* value = find<std::string>(attribute);
  return value != nullptr ? *value : std::string(fallback);
}

std::vector<int64_t> Node::get_ints(std::string_view attribute, std::vector<int64_t> fallback) const {
  if (const auto* value = find<std::vector<int64_t>>(attribute)) return *value;
  return fallback;
}

void Node::set(std::string_view attribute, AttributeValue value) {
  for (Attribute& existing : attributes) {
    if (existing.name != attribute) continue;
    existing.value = std::move(value);
    return;
  }
  attributes.push_back({std::string(attribute), std::move(value)});
}

std::vector<std::string> captured_names(const Node& node) {
  std::vector<std::string> captured;
  std::unordered_set<std::string> seen;
  for (const Attribute& attribute : node.attributes) {
    const auto* subgraph = std::get_if<Subgraph>(&attribute.value);
    if (subgraph == nullptr) continue;
    const Graph& graph = **subgraph;
    std::unordered_set<std::string_view> local;
    const auto read = [&](const std::string& name) {
      if (!local.contains(name) && !graph.initializers.contains(name) && seen.insert(name).second) {
        captured.push_back(name);
      }
    };
    for (const ValueInfo& input : graph.inputs) local.insert(input.name);
    for (const Node& inner : graph.nodes) {
      for (const std::string& name : names_read_by(inner)) read(name);
      local.insert(inner.outputs.begin(), inner.outputs.end());
    }
    for (const ValueInfo& output : graph.outputs) read(output.name);
  }
  return captured;
}

std::vector<std::string> names_read_by(const Node& node) {
  std::vector<std::string> names = node.inputs;
  std::erase(names, "");
  for (std::string& name : captured_names(node)) names.push_back(std::move(name));
  return names;
}

void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for (const Attribute& attribute : node.attributes) {
      if (const auto* subgraph = std::get_if<Subgraph>(&attribute.value)) for_each_node(**subgraph, visit);
    }
  }
}

}  // namespace pdiff
