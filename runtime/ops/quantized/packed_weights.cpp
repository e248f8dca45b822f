// onnxruntime's block-quantized weights, whose codes are packed into bytes from the low bits up.

#include "kernels/packed_codes.h"
#include "runtime/ops/nn/product.h"
#include "runtime/ops/nn/support.h"
#include "runtime/ops/quantized/codes.h"

namespace pdiff::nn {
namespace {

int code_bits(const Node& node) {
  const int64_t bits = node.get_int("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8, "codes of {} bits are not supported", bits);
  return static_cast<int>(bits);
}

/// Unpacks along the last axis, and keeps `count` codes of each row.
Value unpacked(Value bytes, int bits, int64_t count) {
  const int64_t width = with_type(bytes, DType::u8, "a packed tensor").dim(-1);
  require(width == divide_up(count * bits, 8), "rows of {} bytes do not hold {} codes of {} bits", width, count, bits);
  return prim::compute({bytes}, {DType::f32, joined(dims(bytes, 0, bytes.rank() - 1), {count})},
                       [=](std::span<const Tensor> in, std::span<Tensor> out) {
                         const float one = 1;
                         const float zero = 0;
                         const kernels::PackedCodes codes{
                             in[0].values<uint8_t>().data(), width, bits, 8 * width, {&one, 0, 0}, {&zero, 0, 0}};
                         kernels::dequantize_packed(codes, {0, 0, in[0].size() / width, count},
                                                    out[0].values<float>().data());
                       });
}

/// Decodes a block of the transposed weight as it is packed, so that it never exists in float32.
struct PackedMatrix {
  Tensor codes;
  int bits = 0;
  int64_t columns = 0;
  int64_t blocks = 0;
  int64_t block_size = 0;
  bool has_zero_points = false;

  /// `parameters` holds [columns, blocks] scales, then as many zero points if there are any.
  kernels::ConstMatrix operator()(const float* parameters, int64_t /*batch*/, kernels::Block block,
                                  float* scratch) const {
    const auto middle = static_cast<float>(1 << (bits - 1));
    const auto zero_points = has_zero_points ? kernels::ConstMatrix{parameters + columns * blocks, blocks}
                                             : kernels::ConstMatrix{&middle, 0, 0};
    const kernels::PackedCodes packed{codes.values<uint8_t>().data(), codes.shape()[1], bits, block_size,
                                      {parameters, blocks},           zero_points};
    kernels::dequantize_packed(packed, {block.col, block.row, block.cols, block.rows}, scratch);
    return {scratch, 1, block.rows};
  }
};

/// The activations at the node's `accuracy_level`: float32, fp16, bf16, or int8 with a scale for each block.
Value at_accuracy(const Node& node, Value a, int64_t block_size) {
  const int64_t level = node.get_int("accuracy_level", 0);
  require(level >= 0 && level <= 4, "accuracy_level cannot be {}", level);
  if (level < 4) return rounded_to(a, level == 2 ? DType::f16 : level == 3 ? DType::bf16 : DType::f32);
  const int64_t blocks = divide_up(a.dim(1), block_size);
  const Value x = prim::reshape(padded_to(a, 1, blocks * block_size, 0), {a.dim(0), blocks, block_size});
  const Value top = prim::reduce_rows(ReduceOp::max, prim::unary(UnaryOp::abs, x));
  const Value most = prim::scalar(x, INT8_MAX);
  const Value codes = prim::round(x * prim::select(top, most / top, top), Rounding::to(kernels::kS8));
  return prim::slice(prim::reshape(codes * (top / most), {a.dim(0), blocks * block_size}), 1, 0, a.dim(1));
}

void matmul_nbits(Op& op) {
  const Node& node = op.node();
  refuse_inputs(op, {4}, "g_idx");
  require_default(node, "weight_prepacked");
  const int64_t k = positive_attribute(node, "K");
  const int64_t n = positive_attribute(node, "N");
  const int64_t block_size = positive_attribute(node, "block_size");
  const int64_t blocks = divide_up(k, block_size);
  const int bits = code_bits(node);
  const Value a = float_input(op, 0);
  require(a.dim(-1) == k, "A has shape {}, but K is {}", Listed{a.shape()}, k);
  require(block_size % 8 == 0, "block_size {} is no multiple of 8", block_size);
  const auto per_column = [&](Value x, int64_t width, std::string_view what) {
    require(x.size() == element_count(Shape{n, width}), "{} has shape {}, but must hold {} x {} values", what,
            Listed{x.shape()}, n, width);
    return prim::reshape(x, {n, width});
  };
  const Value codes = per_column(with_type(op.input(1), DType::u8, "B"), blocks * block_size * bits / 8, "B");
  Value parameters = per_column(float_input(op, 2), blocks, "the scale");
  const Value zero_points = op.optional_input(3);
  if (zero_points) {
    const bool packed = zero_points.dtype() == DType::u8;
    const Value rows = per_column(zero_points, packed ? divide_up(blocks * bits, 8) : blocks, "the zero point");
    parameters = concat({parameters, packed ? unpacked(rows, bits, blocks) : rows}, 0);
  }
  const Value rows = at_accuracy(node, prim::reshape(a, {a.size() / k, k}), block_size);
  const PackedMatrix weight{prim::read(codes), bits, n, blocks, block_size, bool(zero_points)};
  const Value y = plus(op, prim::matmul_patches(rows, parameters, n, weight, float_summation(node)),
                       with_shape(op.optional_input(5), {n}, "the bias"));
  op.set_output(prim::reshape(y, joined(dims(a, 0, a.rank() - 1), {n})));
}

void gather_block_quantized(Op& op) {
  const Value data = op.input(0);
  const Value indices = op.input(1);
  const int64_t gather_axis = resolve_axis(op.node().get_int("gather_axis", 0), data.rank());
  const int64_t block_axis = resolve_axis(op.node().get_int("quantize_axis", 1), data.rank());
  const int64_t block_size = positive_attribute(op.node(), "block_size", 128);
  const bool packed = data.dtype() == DType::u8;
  const int bits = packed ? code_bits(op.node()) : 8;
  require(bits == 8 || gather_axis != data.rank() - 1, "cannot gather along the packed axis");
  Shape shape = data.shape();
  shape.back() *= 8 / bits;
  const int64_t width = shape.back();
  shape[block_axis] = divide_up(shape[block_axis], block_size);
  const Value scales = with_shape(float_input(op, 2), shape, "the scale");

  // Picking first spares decoding the rest, unless the picks cut across blocks.
  const bool pick_first = gather_axis != block_axis;
  const auto picked = [&](Value x) {
    return pick_first ? prim::gather(x, prim::reshape(indices, {indices.size()}), gather_axis) : x;
  };
  const auto decoded = [&](Value x, int64_t count) {
    return bits < 8 ? unpacked(picked(x), bits, count) : prim::widen(picked(x));
  };
  const Value codes = decoded(data, width);
  const Value scale = picked(scales);
  Value zero_point = prim::scalar(codes, packed ? 1 << (bits - 1) : 0);
  if (op.optional_input(3)) {
    const Value blocked = with_shape(decoded(op.input(3), shape.back()), scale.shape(), "the zero point");
    zero_point = per_block(op, blocked, codes, block_axis, block_size);
  }
  const Value y = (codes - zero_point) * per_block(op, scale, codes, block_axis, block_size);
  op.set_output(pick_first ? prim::reshape(y, with_sizes(y, gather_axis, gather_axis + 1, indices.shape()))
                           : prim::gather(y, indices, gather_axis));
}

const OpFamily kFamily{
    {"com.microsoft::MatMulNBits", matmul_nbits},
    {"com.microsoft::GatherBlockQuantized", gather_block_quantized, like_input<2>, inputs_at(1)},
};

}  // namespace
}  // namespace pdiff::nn
