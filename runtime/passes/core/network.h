#pragma once

#include <deque>
#include <functional>
#include <initializer_list>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/passes/core/size.h"

namespace pdiff::passes {

struct Vertex;

/// One input of one node.
struct Use {
  Vertex* vertex;
  size_t input;
};

/// A tensor, with what is true of it in every run.
struct Wire {
  std::string name;
  Vertex* producer = nullptr;
  std::vector<Use> uses;
  int pins = 0;            // graph outputs and subgraphs that know it by name
  bool stored = false;     // an initializer of this graph
  bool generated = false;  // its name is not from the file

  DType dtype = DType::undefined;
  std::optional<Sizes> shape;
  std::optional<Sizes> elements;   // of a few integers or booleans, or of sizes cast to a float type
  std::optional<Weight> constant;  // computed on first use
  bool quantized = false;          // a constant that is computed through Q/DQ or a lossy round trip of Casts
  int pending_steps = 0;           // the depth of the computation behind `constant`

  /// -1 if unknown.
  int64_t rank() const { return shape ? std::ssize(*shape) : -1; }
  /// Negative axes count from the end. Throws if the rank is unknown or the axis out of range.
  const Size& dim(int64_t axis) const;
  std::optional<Shape> fixed_shape() const { return shape ? fixed_values(*shape) : std::nullopt; }
  std::optional<std::vector<int64_t>> ints() const { return elements ? fixed_values(*elements) : std::nullopt; }
  /// Of a constant with one element.
  std::optional<double> scalar() const;
  /// Whether it is a constant, no larger than a bias, with this value throughout.
  bool is_all(double value) const;
  bool has_shape_of(const Wire& other) const { return shape && shape == other.shape; }

  bool is_used() const { return pins > 0 || !uses.empty(); }
  bool has_one_use() const { return pins == 0 && uses.size() == 1; }
  /// False once its producer is removed.
  bool exists() const;
  /// Its producer, if that is this standard operator.
  Vertex* made_by(std::string_view op) const;
};

/// A node. Its wires, not the names in `node`, say what it reads and writes.
struct Vertex {
  Node node;
  std::vector<Wire*> inputs;  // null where omitted; change them through Network
  std::vector<Wire*> outputs;
  std::vector<Wire*> captured;
  size_t index = 0;  // in the graph that the network was made from
  bool removed = false;

  bool is(std::string_view op) const { return node.is(op); }
  bool is_any(std::initializer_list<std::string_view> ops) const;
  /// Null if omitted.
  Wire* in(size_t position) const { return position < inputs.size() ? inputs[position] : nullptr; }
  Wire* out() const { return outputs.front(); }
  /// Whether nothing reads the outputs after the first.
  bool has_one_result() const;
  bool has_subgraphs() const;

 private:
  friend class Network;
  std::vector<size_t> use_positions_;  // of each input, in its wire's `uses`
  std::list<Vertex>::iterator place_;
};

/// A graph that can be walked both ways and edited, each step in constant time. Edits must keep every wire's value, so
/// what is known of a wire is worked out once.
class Network {
 public:
  /// A subgraph's `outer` supplies the tensors that it captures.
  explicit Network(Graph graph, Network* outer = nullptr);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  /// The edited graph. The network is spent.
  Graph finish();
  /// A copy of the nodes as they stand.
  std::vector<Node> nodes() const;

  /// In running order, removed ones included.
  std::list<Vertex>& vertices() { return vertices_; }
  std::deque<Wire>& wires() { return wires_; }
  Symbols& symbols();
  /// The first sign that the graph cannot run at any size; empty if there is none.
  const std::string& contradiction() const { return contradiction_; }

  /// New nodes go before this one, and take their name, scope and opset from it.
  void insert_before(Vertex& vertex) { cursor_ = &vertex; }
  /// The version of ONNX's own domain there.
  int opset() const { return cursor_->node.domain.empty() ? cursor_->node.opset : 1; }
  Wire* add(std::string_view op, const std::vector<Wire*>& inputs, std::vector<Attribute> attributes = {});
  /// Takes `node`'s name as a stem.
  Vertex& add(Node node, const std::vector<Wire*>& inputs, size_t outputs = 1);
  Wire* constant(Weight weight, std::string_view stem = "constant");
  Wire* constant(Tensor tensor) { return constant(Weight(std::move(tensor))); }
  Wire* ints(const std::vector<int64_t>& values);

  // After each of these, nodes that nothing reads any longer are removed.

  void set_inputs(Vertex& vertex, const std::vector<Wire*>& inputs);
  void set_input(Vertex& vertex, size_t position, Wire* wire);
  /// Gives the readers of a node's result an equal tensor that exists before them. The old name stays if it must, or
  /// if `with` has none from the file, so do not use `with` afterwards. False if that would take an Identity.
  bool replace(Wire* old, Wire* with);
  /// Replaces `old` by the result of a new node, which takes the name of `predecessor` if that is then removed.
  bool succeed(const Vertex& predecessor, Vertex& successor, Wire* old);
  /// Adds the nodes of a subgraph of `owner`, which is about to go, and returns its outputs. Names stay if they are
  /// free.
  std::vector<Wire*> add_subgraph(const Vertex& owner, Graph subgraph);
  /// Turns a node's constant result into an initializer.
  void store(Wire* wire);
  /// Works out again what is known of a node's results, if their shapes were not.
  void reconsider(Vertex& vertex);
  /// False if something reads it.
  bool remove_if_unused(Vertex& vertex);

  /// Edits each subgraph of each node through a network of its own.
  void edit_subgraphs(const std::function<void(Network&)>& edit);

 private:
  struct Shared;

  Wire* new_wire(std::string name);
  Wire* wire_named(const std::string& name);
  std::vector<Wire*> wires_named(const std::vector<std::string>& names);
  Wire* add_initializer(std::string name, Weight weight);
  Vertex& place(Node node, std::list<Vertex>::iterator before, const std::vector<Wire*>& inputs);
  void infer(Vertex& vertex);
  void apply_declaration(Wire& wire, const ValueInfo& info, bool trust_sizes);
  void capture(Vertex& vertex);
  void collect_names();
  std::string unique_name(const std::string& stem);
  static void link(Vertex& vertex, const std::vector<Wire*>& inputs);
  static std::vector<Wire*> unlink(Vertex& vertex);
  static void move_uses(Wire& from, Wire& to);
  static void release(std::vector<Wire*> wires);

  Graph graph_;  // without its nodes and initializers
  Network* outer_;
  std::shared_ptr<Shared> shared_;
  std::list<Vertex> vertices_;
  std::deque<Wire> wires_;
  std::unordered_map<std::string_view, Wire*> by_name_;
  Vertex* cursor_ = nullptr;
  std::string contradiction_;
};

}  // namespace pdiff::passes
