#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/graph/tensor.h"

namespace pdiff {

/// Where something lay in its file, so that writing keeps the fields that we do not model. Only runtime/io looks in.
struct Origin;

/// A stored tensor that is mapped or unpacked on first use. Copies share it.
class Weight {
 public:
  explicit Weight(Tensor tensor);
  Weight(TensorType type, std::function<Tensor()> load, std::shared_ptr<const Origin> origin);

  const TensorType& type() const;
  const Tensor& tensor() const;
  /// The same without keeping it, for one pass over more weights than fit in memory.
  Tensor read_once() const;
  const std::shared_ptr<const Origin>& origin() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

struct Graph;

using Subgraph = std::shared_ptr<const Graph>;
using AttributeValue = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                                    std::vector<std::string>, Weight, Subgraph>;

struct Attribute {
  std::string name;
  AttributeValue value;
};

struct Node {
  std::string name;  // may be empty or repeat
  std::string op;
  std::string domain;               // empty for ONNX's own
  int opset = 0;                    // the version of that domain
  std::vector<std::string> inputs;  // an empty name is an omitted input or output
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  std::string scope;  // the exporter's module path, as "layers.0/self_attn"; may be empty
  std::shared_ptr<const Origin> origin;

  bool is(std::string_view standard_op) const { return domain.empty() && op == standard_op; }
  /// Its name, or else its first output's.
  const std::string& label() const;

  bool has(std::string_view attribute) const;
  /// Null if absent. Throws if it has another type.
  template <class T>
  const T* find(std::string_view attribute) const;
  /// Throws if absent.
  template <class T>
  const T& get(std::string_view attribute) const;
  int64_t get_int(std::string_view attribute, int64_t fallback) const;
  float get_float(std::string_view attribute, float fallback) const;
  std::string get_string(std::string_view attribute, std::string_view fallback) const;
  std::vector<int64_t> get_ints(std::string_view attribute, std::vector<int64_t> fallback = {}) const;
  void set(std::string_view attribute, AttributeValue value);
};

/// A fixed size, a named free one, or neither.
struct Dim {
  std::optional<int64_t> size;
  std::string name;

  bool operator==(const Dim&) const = default;
};

/// What a file declares about a tensor.
struct ValueInfo {
  std::string name;
  DType dtype = DType::undefined;
  std::optional<std::vector<Dim>> dims;  // absent where even the rank is unknown
  std::shared_ptr<const Origin> origin;
};

/// Nodes stand in an order in which each reads only what is already defined, and each name is defined once.
struct Graph {
  std::string name;
  std::vector<ValueInfo> inputs;  // without those that have an initializer
  std::vector<ValueInfo> outputs;
  std::map<std::string, Weight, std::less<>> initializers;
  std::vector<Node> nodes;
  std::vector<ValueInfo> value_info;  // hints about inner tensors, which may be stale
  std::shared_ptr<const Origin> origin;
};

/// Local functions are already inlined.
struct Model {
  std::string path;  // as the user gave it, for messages
  Graph graph;
  std::map<std::string, int, std::less<>> opsets;  // by domain
  std::shared_ptr<const Origin> origin;
};

/// The outer tensors that a node's subgraphs read, each once.
std::vector<std::string> captured_names(const Node& node);

/// A node's inputs that are present, then its captured names.
std::vector<std::string> names_read_by(const Node& node);

/// Visits the graph's nodes and those of its subgraphs.
void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit);

}  // namespace pdiff
