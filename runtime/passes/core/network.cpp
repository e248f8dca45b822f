#include "runtime/passes/core/network.h"

#include <algorithm>
#include <utility>

#include "runtime/graph/convert.h"
#include "runtime/graph/error.h"
#include "runtime/graph/node_kind.h"
#include "runtime/graph/order.h"
#include "runtime/graph/rename.h"
#include "runtime/ops/core/builder.h"
#include "runtime/passes/core/inference.h"

namespace pdiff::passes {
namespace {

constexpr int64_t kLongestBias = 1 << 16;

using NameCounts = std::unordered_map<std::string, int>;

void count_subgraph_names(const Node& node, NameCounts& counts) {
  for (const Attribute& attribute : node.attributes) {
    const auto* subgraph = std::get_if<Subgraph>(&attribute.value);
    if (subgraph == nullptr) continue;
    for (const ValueInfo& input : (*subgraph)->inputs) ++counts[input.name];
    for (const auto& entry : (*subgraph)->initializers) ++counts[entry.first];
    for (const Node& inner : (*subgraph)->nodes) {
      ++counts[inner.name];
      for (const std::string& output : inner.outputs) ++counts[output];
      count_subgraph_names(inner, counts);
    }
  }
}

void name_after(const std::vector<Wire*>& wires, std::vector<std::string>& names) {
  names.resize(wires.size());
  for (size_t i = 0; i < wires.size(); ++i) names[i] = wires[i] != nullptr ? std::string_view(wires[i]->name) : "";
}

Node with_current_names(Node node, const Vertex& vertex) {
  name_after(vertex.inputs, node.inputs);
  name_after(vertex.outputs, node.outputs);
  return node;
}

bool has_used_output(const Vertex& vertex) {
  return std::ranges::any_of(vertex.outputs, [](const Wire* wire) { return wire->is_used(); });
}

void swap_sources(Wire& a, Wire& b) {
  const auto slot = [](Wire& wire) {
    return wire.producer != nullptr ? &*std::ranges::find(wire.producer->outputs, &wire) : nullptr;
  };
  Wire** const slot_of_a = slot(a);
  Wire** const slot_of_b = slot(b);
  if (slot_of_a != nullptr) *slot_of_a = &b;
  if (slot_of_b != nullptr) *slot_of_b = &a;
  std::swap(a.producer, b.producer);
  std::swap(a.stored, b.stored);
}

}  // namespace

const Size& Wire::dim(int64_t axis) const {
  require(shape.has_value(), "the rank of '{}' is unknown", name);
  return (*shape)[resolve_axis(axis, rank())];
}

std::optional<double> Wire::scalar() const {
  if (!constant || element_count(constant->type().shape) != 1) return std::nullopt;
  return to_doubles(constant->tensor()).front();
}

bool Wire::is_all(double value) const {
  if (!constant || element_count(constant->type().shape) > kLongestBias) return false;
  const Tensor& tensor = constant->tensor();
  const auto matches = [&](const Tensor& part) {
    return std::ranges::all_of(to_doubles(part), [&](double element) { return element == value; });
  };
  return tensor.size() > 0 && matches(tensor.view({1})) && matches(tensor);
}

bool Wire::exists() const { return producer == nullptr || !producer->removed; }

Vertex* Wire::made_by(std::string_view op) const {
  return producer != nullptr && producer->is(op) ? producer : nullptr;
}

bool Vertex::is_any(std::initializer_list<std::string_view> ops) const { return pdiff::is_any(node, ops); }

bool Vertex::has_one_result() const {
  return std::none_of(outputs.begin() + 1, outputs.end(), [](const Wire* wire) { return wire->is_used(); });
}

bool Vertex::has_subgraphs() const { return pdiff::has_subgraphs(node); }

/// What a graph has in common with its subgraphs.
struct Network::Shared {
  Network* root = nullptr;
  Symbols symbols;
  NameCounts names;  // beyond the root's tensors, with how many things have each
  std::unordered_map<std::string, int> suffixes;
};

Network::Network(Graph graph, Network* outer)
    : graph_(std::move(graph)), outer_(outer), shared_(outer != nullptr ? outer->shared_ : std::make_shared<Shared>()) {
  if (outer == nullptr) shared_->root = this;
  by_name_.reserve(graph_.nodes.size() + graph_.initializers.size());
  // A loop's body may declare the sizes of its first round only.
  for (const ValueInfo& input : graph_.inputs) apply_declaration(*new_wire(input.name), input, outer == nullptr);
  for (const auto& [name, weight] : std::exchange(graph_.initializers, {})) add_initializer(name, weight);
  std::unordered_map<std::string_view, const ValueInfo*> hints;
  for (const ValueInfo& info : graph_.value_info) hints.emplace(info.name, &info);
  for (Node& node : std::exchange(graph_.nodes, {})) {
    const std::vector<Wire*> inputs = wires_named(node.inputs);
    Vertex& vertex = place(std::move(node), vertices_.end(), inputs);
    vertex.index = vertices_.size() - 1;
    infer(vertex);
    for (Wire* output : vertex.outputs) {
      const auto hint = output->shape ? hints.end() : hints.find(output->name);
      if (hint != hints.end()) apply_declaration(*output, *hint->second, false);
    }
  }
  for (const ValueInfo& output : graph_.outputs) ++wire_named(output.name)->pins;
}

Network::~Network() = default;

Symbols& Network::symbols() { return shared_->symbols; }

void Network::apply_declaration(Wire& wire, const ValueInfo& info, bool trust_sizes) {
  if (wire.dtype == DType::undefined) wire.dtype = info.dtype;
  if (!info.dims || (!trust_sizes && info.dims->empty())) return;
  wire.shape.emplace();
  for (const Dim& dim : *info.dims) {
    const bool named = !dim.name.empty() && dim.name != "?" && dim.name != "None" && dim.name != "-1";
    wire.shape->push_back(!trust_sizes ? symbols().unknown()
                          : dim.size   ? Size(*dim.size)
                          : named      ? symbols().named(dim.name)
                                       : symbols().unknown());
  }
}

Wire* Network::new_wire(std::string name) {
  Wire& wire = wires_.emplace_back();
  wire.name = std::move(name);
  if (!wire.name.empty()) by_name_[wire.name] = &wire;
  return &wire;
}

Wire* Network::wire_named(const std::string& name) {
  if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
  Wire* wire = new_wire(name);
  if (outer_ != nullptr) copy_facts(*outer_->wire_named(name), *wire);
  return wire;
}

std::vector<Wire*> Network::wires_named(const std::vector<std::string>& names) {
  std::vector<Wire*> wires;
  wires.reserve(names.size());
  for (const std::string& name : names) wires.push_back(name.empty() ? nullptr : wire_named(name));
  return wires;
}

Wire* Network::add_initializer(std::string name, Weight weight) {
  Wire* wire = new_wire(std::move(name));
  wire->stored = true;
  set_constant(*wire, std::move(weight));
  return wire;
}

Vertex& Network::place(Node node, std::list<Vertex>::iterator before, const std::vector<Wire*>& inputs) {
  const auto position = vertices_.emplace(before);
  Vertex& vertex = *position;
  vertex.place_ = position;
  vertex.node = std::move(node);
  link(vertex, inputs);
  capture(vertex);
  require(!vertex.node.outputs.empty(), "node '{}' has no output", vertex.node.label());
  for (const std::string& name : vertex.node.outputs) {
    vertex.outputs.push_back(new_wire(name));
    vertex.outputs.back()->producer = &vertex;
  }
  return vertex;
}

void Network::capture(Vertex& vertex) {
  if (!vertex.has_subgraphs()) return;
  std::vector<Wire*> previous = std::exchange(vertex.captured, {});
  for (const std::string& name : captured_names(vertex.node)) {
    vertex.captured.push_back(wire_named(name));
    ++vertex.captured.back()->pins;
  }
  for (Wire* wire : previous) --wire->pins;
  release(std::move(previous));
}

void Network::infer(Vertex& vertex) {
  try {
    infer_facts(vertex, symbols());
  } catch (const Contradiction& error) {
    if (contradiction_.empty()) {
      contradiction_ = fmt::format("node '{}' ({}): {}", vertex.node.label(), vertex.node.op, error.what());
    }
  }
}

void Network::collect_names() {
  if (!shared_->names.empty()) return;
  for (const Vertex& vertex : shared_->root->vertices_) {
    ++shared_->names[vertex.node.name];
    count_subgraph_names(vertex.node, shared_->names);
  }
}

std::string Network::unique_name(const std::string& stem) {
  collect_names();
  Shared& shared = *shared_;
  std::string name = stem;
  while (shared.root->by_name_.contains(name) || !shared.names.emplace(name, 1).second) {
    name = fmt::format("{}_{}", stem, ++shared.suffixes[stem]);
  }
  return name;
}

Wire* Network::add(std::string_view op, const std::vector<Wire*>& inputs, std::vector<Attribute> attributes) {
  const Node& neighbour = cursor_->node;
  Node node{.name = neighbour.name.substr(0, neighbour.name.rfind('/') + 1).append(op),
            .op = std::string(op),
            .opset = opset(),
            .attributes = std::move(attributes),
            .scope = neighbour.scope};
  return add(std::move(node), inputs).out();
}

Vertex& Network::add(Node node, const std::vector<Wire*>& inputs, size_t outputs) {
  node.name = unique_name(node.name.empty() ? node.op : node.name);
  node.outputs.clear();
  for (size_t i = 0; i < outputs; ++i) node.outputs.push_back(unique_name(fmt::format("{}_output_{}", node.name, i)));
  name_after(inputs, node.inputs);
  Vertex& vertex = place(std::move(node), cursor_->place_, inputs);
  vertex.index = cursor_->index;
  for (Wire* output : vertex.outputs) output->generated = true;
  infer(vertex);
  return vertex;
}

std::vector<Wire*> Network::add_subgraph(const Vertex& owner, Graph subgraph) {
  collect_names();
  NameCounts leaving;
  count_subgraph_names(owner.node, leaving);
  const auto is_free = [&](const std::string& name) { return name.empty() || shared_->names[name] <= leaving[name]; };
  Renames renames;
  const auto claim = [&](const std::string& name) {
    if (!is_free(name) || by_name_.contains(name) || shared_->root->by_name_.contains(name))
      renames[name] = unique_name(name);
  };
  for (const auto& entry : subgraph.initializers) claim(entry.first);
  for (Node& node : subgraph.nodes) {
    std::ranges::for_each(node.outputs, claim);
    if (!is_free(node.name)) node.name = unique_name(node.name);
  }
  rename_tensors(subgraph, renames);

  for (const auto& [name, weight] : subgraph.initializers) add_initializer(name, weight);
  for (Node& node : subgraph.nodes) {
    const std::vector<Wire*> inputs = wires_named(node.inputs);
    Vertex& vertex = place(std::move(node), cursor_->place_, inputs);
    vertex.index = cursor_->index;
    infer(vertex);
  }
  std::vector<Wire*> outputs;
  outputs.reserve(subgraph.outputs.size());
  for (const ValueInfo& output : subgraph.outputs) outputs.push_back(wire_named(output.name));
  return outputs;
}

Wire* Network::constant(Weight weight, std::string_view stem) {
  Wire* wire = add_initializer(unique_name(std::string(stem)), std::move(weight));
  wire->generated = true;
  return wire;
}

Wire* Network::ints(const std::vector<int64_t>& values) {
  return constant(Tensor::of_ints({std::ssize(values)}, values));
}

void Network::link(Vertex& vertex, const std::vector<Wire*>& inputs) {
  vertex.inputs = inputs;
  vertex.use_positions_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    vertex.use_positions_[i] = inputs[i]->uses.size();
    inputs[i]->uses.push_back({&vertex, i});
  }
}

std::vector<Wire*> Network::unlink(Vertex& vertex) {
  for (size_t i = 0; i < vertex.inputs.size(); ++i) {
    if (vertex.inputs[i] == nullptr) continue;
    std::vector<Use>& uses = vertex.inputs[i]->uses;
    const size_t position = vertex.use_positions_[i];
    uses[position] = uses.back();
    uses[position].vertex->use_positions_[uses[position].input] = position;
    uses.pop_back();
  }
  return vertex.inputs;
}

void Network::move_uses(Wire& from, Wire& to) {
  for (const Use use : std::exchange(from.uses, {})) {
    use.vertex->inputs[use.input] = &to;
    use.vertex->use_positions_[use.input] = to.uses.size();
    to.uses.push_back(use);
  }
}

void Network::release(std::vector<Wire*> wires) {
  while (!wires.empty()) {
    Vertex* producer = wires.back() != nullptr ? wires.back()->producer : nullptr;
    wires.pop_back();
    if (producer == nullptr || producer->removed || has_used_output(*producer)) continue;
    producer->removed = true;
    for (Wire* input : unlink(*producer)) wires.push_back(input);
    for (Wire* captured : producer->captured) {
      --captured->pins;
      wires.push_back(captured);
    }
  }
}

void Network::set_inputs(Vertex& vertex, const std::vector<Wire*>& inputs) {
  std::vector<Wire*> previous = unlink(vertex);
  link(vertex, inputs);
  name_after(inputs, vertex.node.inputs);
  release(std::move(previous));
}

void Network::set_input(Vertex& vertex, size_t position, Wire* wire) {
  std::vector<Wire*> inputs = vertex.inputs;
  inputs.resize(std::max(inputs.size(), position + 1));
  inputs[position] = wire;
  set_inputs(vertex, inputs);
}

bool Network::replace(Wire* old, Wire* with) {
  const bool may_take_name = with->producer != nullptr && with->pins == 0;
  if (may_take_name && (old->pins > 0 || (with->generated && with->uses.empty()))) {
    move_uses(*with, *old);
    swap_sources(*old, *with);
    release({with});
    return true;
  }
  if (old->pins > 0) {
    if (old->made_by("Identity") != nullptr && old->producer->in(0) == with) return false;
    insert_before(*old->producer);
    return replace(old, add("Identity", {with}));
  }
  move_uses(*old, *with);
  release({old});
  return true;
}

bool Network::succeed(const Vertex& predecessor, Vertex& successor, Wire* old) {
  replace(old, successor.out());
  if (predecessor.removed) successor.node.name = predecessor.node.name;
  return true;
}

void Network::store(Wire* wire) {
  // The node keeps a result in this place, which needs a name only if the node stays.
  Wire* unused = new_wire(wire->producer->outputs.size() > 1 ? unique_name(wire->name) : "");
  swap_sources(*wire, *unused);
  wire->stored = true;
  release({unused});
}

void Network::reconsider(Vertex& vertex) {
  if (!vertex.out()->shape) infer(vertex);
}

bool Network::remove_if_unused(Vertex& vertex) {
  if (has_used_output(vertex)) return false;
  release({vertex.out()});
  return true;
}

void Network::edit_subgraphs(const std::function<void(Network&)>& edit) {
  for (Vertex& vertex : vertices_) {
    if (vertex.removed || !vertex.has_subgraphs()) continue;
    for (Attribute& attribute : vertex.node.attributes) {
      auto* subgraph = std::get_if<Subgraph>(&attribute.value);
      if (subgraph == nullptr) continue;
      Network inner(**subgraph, this);
      edit(inner);
      *subgraph = std::make_shared<const Graph>(inner.finish());
    }
    capture(vertex);
  }
}

std::vector<Node> Network::nodes() const {
  std::vector<Node> nodes;
  for (const Vertex& vertex : vertices_) {
    if (!vertex.removed) nodes.push_back(with_current_names(vertex.node, vertex));
  }
  return nodes;
}

Graph Network::finish() {
  for (Vertex& vertex : vertices_) {
    if (!vertex.removed) graph_.nodes.push_back(with_current_names(std::move(vertex.node), vertex));
  }
  for (const Wire& wire : wires_) {
    if (wire.stored && wire.is_used()) graph_.initializers.emplace(wire.name, *wire.constant);
  }
  std::erase_if(graph_.value_info, [&](const ValueInfo& info) {
    const auto found = by_name_.find(info.name);
    return found == by_name_.end() || !found->second->exists() || (found->second->stored && !found->second->is_used());
  });
  for (ValueInfo& output : graph_.outputs) {
    const Wire& wire = *by_name_.at(output.name);
    if (!output.dims || std::ssize(*output.dims) != wire.rank()) continue;
    for (int64_t axis = 0; axis < wire.rank(); ++axis) {
      if (wire.dim(axis).is_fixed()) (*output.dims)[axis] = {.size = wire.dim(axis).value()};
    }
  }
  sort_nodes(graph_, outer_ != nullptr);
  return std::move(graph_);
}

}  // namespace pdiff::passes
