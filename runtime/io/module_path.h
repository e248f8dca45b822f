#pragma once

#include <string>
#include <string_view>

namespace pdiff {

/// The node metadata in which PyTorch's dynamo exporter lists the enclosing modules.
inline constexpr std::string_view kNameScopesKey = "pkg.torch.onnx.name_scopes";

/// "['', 'layers.0', 'layers.0.mlp', 'mul_3']" gives "layers.0/mlp".
std::string scope_from_name_scopes(std::string_view list);

/// "/layers.0/mlp/Mul_3", as the TorchScript exporter names a node, gives "layers.0/mlp".
std::string scope_from_node_name(std::string_view name);

}  // namespace pdiff
