#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/precision/graph_builder.h"
#include "runtime/precision/scaling.h"

namespace pdiff {

/// Writes the standard nodes that take one float32 tensor through a format with scales.
class QuantizeNodes {
 public:
  QuantizeNodes(GraphBuilder& builder, NumberFormat format, std::string input, std::string output);

  /// With one scaling, or one for each index of `axis`.
  void with_known_scales(const std::vector<Scaling>& scalings, std::optional<int64_t> axis);

  /// With a scale for each `block` elements along `axis`, which the graph computes from those elements. `length`, that
  /// axis's, saves padding if known. Only NVFP4 uses `tensor_scale`.
  void with_block_scales(int64_t axis, int64_t block, std::optional<int64_t> length, const Scheme& scheme,
                         float tensor_scale);

  /// The QuantizeLinear's output.
  const std::string& codes() const { return codes_; }

 private:
  std::string add(const std::string& op, std::vector<std::string> inputs, std::vector<Attribute> attributes = {});
  std::string ints(const Shape& values);
  std::string number(double value, DType type = DType::f32);
  std::string split_into_blocks(int64_t axis, int64_t block, std::optional<int64_t> length);
  void add_pair(const std::string& scale, const std::string& zero_point, std::vector<Attribute> attributes);

  GraphBuilder& builder_;
  NumberFormat format_;
  std::string input_;
  std::string output_;
  std::string codes_;
  int opset_;
};

/// An int32 bias for sums whose steps are `scales`, one or one per element, as DequantizeLinear's output. Absent if
/// some value does not fit.
std::optional<std::string> add_integer_bias(GraphBuilder& builder, const std::string& name, const Tensor& bias,
                                            const std::vector<float>& scales);

}  // namespace pdiff
