#include <algorithm>
#include <bit>

#include "runtime/ops/arguments.h"

// A row of words is one little-endian stream of bits. It holds numbers, each with a group of codes as its digits.
namespace pdiff {
namespace {

struct Packing {
  Packing(const Node& node, DType word) : word_bits(bits_of(word)) {
    require(word == DType::u8 || word == DType::u32, "words must be uint8 or uint32, not {}", name_of(word));
    if (node.has("bits")) {
      const int64_t bits = node.get<int64_t>("bits");
      require(bits >= 1 && bits <= 8 && !node.has("radix") && !node.has("group_size"),
              "'bits' must be from 1 to 8, and excludes 'radix' and 'group_size'");
      radix = int64_t{1} << bits;
    } else {
      radix = node.get<int64_t>("radix");
      group = node.get<int64_t>("group_size");
      require(radix >= 2 && radix <= 256 && group >= 1, "'radix' must be from 2 to 256, and 'group_size' positive");
    }
    int64_t numbers = 1;
    for (int64_t i = 0; i < group; ++i) numbers = args::checked_multiply(numbers, radix);
    number_bits = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(numbers - 1)));
  }

  int64_t words_for(int64_t codes) const {
    return ((codes + group - 1) / group * number_bits + word_bits - 1) / word_bits;
  }

  void pack(const uint8_t* codes, int64_t count, uint8_t* stream) const {
    std::fill_n(stream, words_for(count) * word_bits / 8, 0);
    for (int64_t start = 0, at = 0; start < count; start += group) {
      int64_t number = 0;
      for (int64_t i = std::min(start + group, count) - 1; i >= start; --i) {
        require(codes[i] < radix, "the code {} is not below {}", codes[i], radix);
        number = number * radix + codes[i];
      }
      for (int64_t bit = 0; bit < number_bits; ++bit, ++at) stream[at / 8] |= (number >> bit & 1) << at % 8;
    }
  }

  void unpack(const uint8_t* stream, int64_t count, uint8_t* codes) const {
    for (int64_t start = 0, at = 0; start < count; start += group) {
      int64_t number = 0;
      for (int64_t bit = 0; bit < number_bits; ++bit, ++at) number |= int64_t{stream[at / 8] >> at % 8 & 1} << bit;
      for (int64_t i = start; i < std::min(start + group, count); ++i, number /= radix) codes[i] = number % radix;
    }
  }

  int64_t word_bits;
  int64_t radix = 0;
  int64_t group = 1;
  int64_t number_bits = 0;
};

/// Turns each row along the node's axis into one of another type and length.
template <class Function>
Value map_rows(const Op& op, DType type, int64_t length, Function function) {
  const int64_t axis = op.node().get_int("axis", -1);
  const Value rows = prim::swap_axes(op.input(0), axis, -1);
  const auto computation = [=](std::span<const Tensor> in, std::span<Tensor> out) {
    const int64_t count = out[0].size() / length;
    for (int64_t row = 0; row < count; ++row) {
      function(in[0].values<uint8_t>().data() + row * (in[0].byte_size() / count),
               out[0].values<uint8_t>().data() + row * (out[0].byte_size() / count));
    }
  };
  return prim::swap_axes(prim::compute({rows}, {type, args::with_dim(rows.shape(), -1, length)}, computation), axis,
                         -1);
}

int64_t row_length(const Op& op) { return op.input(0).dim(op.node().get_int("axis", -1)); }

DType word_type(const Node& node, std::span<const DType> /*inputs*/ = {}, size_t /*output*/ = 0) {
  return args::dtype_attribute(node, "output_type", DType::u8);
}

void pack(Op& op) {
  require(op.input(0).dtype() == DType::u8, "the codes must be uint8, not {}", name_of(op.declared_type(0)));
  const Packing packing(op.node(), word_type(op.node()));
  const int64_t count = row_length(op);
  op.set_output(map_rows(op, word_type(op.node()), packing.words_for(count),
                         [=](const uint8_t* codes, uint8_t* stream) { packing.pack(codes, count, stream); }));
}

void unpack(Op& op) {
  const Packing packing(op.node(), op.input(0).dtype());
  const int64_t count = element_count(Shape{args::read_int(op, 1)});
  require(packing.words_for(count) == row_length(op), "{} codes take {} words, not {}", count, packing.words_for(count),
          row_length(op));
  op.set_output(map_rows(op, DType::u8, count,
                         [=](const uint8_t* stream, uint8_t* codes) { packing.unpack(stream, count, codes); }));
}

const OpFamily kFamily{
    {"Pack", pack, word_type},
    {"Unpack", unpack, always<DType::u8>, inputs_at(1)},
};

}  // namespace
}  // namespace pdiff
