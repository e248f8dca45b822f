#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/io/onnx/source.h"

namespace pdiff {

inline constexpr int kMaxNesting = 32;  // of subgraphs and function calls together
inline constexpr int64_t kMaxInlinedNodes = 1'000'000;

using Opsets = decltype(Model::opsets);

Opsets read_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports);

struct Function {
  const onnx::FunctionProto* proto;
  Opsets opsets;
  std::vector<const onnx::AttributeProto*> defaults;
};

/// A model's local functions.
class Functions {
 public:
  Functions(const onnx::ModelProto& model, ModelSource& source);

  bool empty() const { return functions_.empty(); }
  /// Null for a node that is no call.
  const Function* called_by(const onnx::NodeProto& node) const;

  /// Refuses recursion, and calls that would expand past the limit, without expanding them.
  void check_expansion(const onnx::GraphProto& graph);

 private:
  int64_t expanded_size(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, bool inlined, int depth);

  std::map<std::tuple<std::string, std::string, std::string>, Function> functions_;  // by domain, name and overload
  std::map<const Function*, int64_t> sizes_;
};

void check_nesting(int depth);
void check_inlined_nodes(int64_t count);

}  // namespace pdiff
