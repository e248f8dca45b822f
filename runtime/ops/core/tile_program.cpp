#include "runtime/ops/core/tile_program.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "kernels/parallel.h"
#include "runtime/graph/convert.h"

namespace pdiff {
namespace {

using kernels::Block;
using kernels::ConstMatrix;
using kernels::Extent;
using kernels::Matrix;
using Kind = Instruction::Kind;

/// A tile of any element type. Strides count elements.
struct Operand {
  std::byte* data;
  int64_t row_stride;
  int64_t col_stride;

  operator ConstMatrix() const { return {reinterpret_cast<const float*>(data), row_stride, col_stride}; }
};

void widen_tile(DType dtype, Operand x, Matrix y, Extent extent) {
  constexpr int64_t kChunk = 1024;  // far too few for the decoder to start threads
  if (x.col_stride == 1 && x.row_stride == extent.cols && y.row_stride == extent.cols) {
    extent = {1, extent.rows * extent.cols};
  }
  visit_size(dtype, [&]<class T>(T) {
    std::array<T, kChunk> gathered;
    for (int64_t row = 0; row < extent.rows; ++row) {
      for (int64_t col = 0; col < extent.cols; col += kChunk) {
        const int64_t count = std::min(kChunk, extent.cols - col);
        const T* from = reinterpret_cast<const T*>(x.data) + row * x.row_stride + col * x.col_stride;
        if (x.col_stride != 1) {
          for (int64_t i = 0; i < count; ++i) gathered[i] = from[i * x.col_stride];
          from = gathered.data();
        }
        widen_elements(dtype, reinterpret_cast<const std::byte*>(from), count, y.at(row, col).data);
      }
    }
  });
}

float* thread_scratch(int64_t size) {
  thread_local std::vector<float> scratch;
  constexpr size_t kLine = 64;
  if (scratch.size() < size + kLine) scratch.resize(size + kLine);
  void* start = scratch.data();
  size_t space = scratch.size() * sizeof(float);
  return static_cast<float*>(std::align(kLine, size * sizeof(float), start, space));
}

}  // namespace

struct TileProgram::Tile {
  Block block;
  Matrix resident;
  float* scratch;
  int64_t part_begin;
};

TileProgram::Rows TileProgram::locate(const Place& place, Frame& frame, const Tile& tile) const {
  if (place.kind == Place::Kind::scratch) {
    return {reinterpret_cast<std::byte*>(tile.scratch + place.scratch_offset), place.per_row ? 1 : tile.block.cols};
  }
  if (place.kind == Place::Kind::resident) {
    return {reinterpret_cast<std::byte*>(tile.resident.data), tile.resident.row_stride};
  }
  int64_t offset = place.rows.offset_of(tile.block.row) + (place.per_row ? 0 : tile.block.col * place.col_stride);
  if (place.kind == Place::Kind::part_buffer) offset -= place.per_row ? tile.part_begin / cols_ : tile.part_begin;
  return {frame.tensors[place.buffer].bytes() + offset * (place.dtype == DType::f32 ? 4 : size_of(place.dtype)),
          place.rows.strides.back()};
}

void TileProgram::run_tile(Frame& frame, const Tile& tile) const {
  const auto operand = [&](int index, bool along_rows) {
    const Place& place = places_[index];
    const auto [data, stride] = locate(place, frame, tile);
    const int64_t col_stride = place.per_row ? 0 : place.col_stride;
    return Operand{data, along_rows ? col_stride : stride, along_rows ? stride : col_stride};
  };
  const auto losses_of = [&](const Instruction& round) {
    return counts_losses_ && !frame.losses.empty() ? &frame.losses[round.outputs[0]] : nullptr;
  };
  for (const Operation& operation : operations_) {
    const Instruction* instruction = operation.instruction;
    // Work on one element a row runs as a single row, so that it fills the vectors.
    const bool along_rows =
        places_[operation.output].per_row && (instruction == nullptr || instruction->kind != Kind::reduce);
    const Extent extent = along_rows ? Extent{1, tile.block.rows} : tile.block.extent();
    const auto input = [&](int index) { return operand(operation.inputs[index], along_rows); };
    const Operand output = operand(operation.output, along_rows);
    const Matrix y{reinterpret_cast<float*>(output.data), output.row_stride};
    switch (instruction == nullptr ? Kind::load : instruction->kind) {
      case Kind::unary: kernels::unary_tile(instruction->unary, input(0), y, extent); break;
      case Kind::binary:
        if (const Instruction* round = operation.rounding) {
          const ConstMatrix scale = operation.scaled ? input(2) : ConstMatrix{};
          kernels::round_binary_tile(
              {instruction->binary, input(0), input(1), round->rounding, scale, losses_of(*round)}, y, extent);
        } else {
          kernels::binary_tile(instruction->binary, input(0), input(1), y, extent);
        }
        break;
      case Kind::clamp: {
        const ConstMatrix shift = operation.shifted ? input(3) : ConstMatrix{};
        kernels::clamp_tile(input(0), *ConstMatrix(input(1)).data, *ConstMatrix(input(2)).data, y, extent, shift);
        break;
      }
      case Kind::select: kernels::select_tile(input(0), input(1), input(2), y, extent); break;
      case Kind::reduce: kernels::reduce_tile(instruction->reduce, input(0), y.data, extent); break;
      case Kind::softmax: kernels::softmax_tile(input(0), y, extent); break;
      case Kind::round: kernels::round_tile(instruction->rounding, input(0), y, extent, losses_of(*instruction)); break;
      default:
        if (const DType dtype = places_[operation.inputs[0]].dtype; dtype != DType::f32) {
          widen_tile(dtype, input(0), y, extent);
        } else {
          kernels::copy_tile(input(0), y, extent);
        }
    }
  }
}

void TileProgram::run_block(Frame& frame, Block block, Matrix resident, int64_t part_begin) const {
  float* scratch = thread_scratch(scratch_size_);
  const int64_t end = block.row + block.rows;
  for (int64_t row = block.row, rows = 0; row < end; row += rows) {
    rows = std::min(end - row, tile_.rows * (tile_.cols / std::min(tile_.cols, block.cols)));
    // A tile's rows must be evenly spaced in every buffer.
    for (const Place& place : places_) {
      if (place.rows.shape.size() > 1) rows = std::min(rows, place.rows.shape.back() - row % place.rows.shape.back());
    }
    for (int64_t col = 0; col < block.cols; col += tile_.cols) {
      const Block tile{row, block.col + col, rows, std::min(tile_.cols, block.cols - col)};
      run_tile(frame,
               {tile, resident.data != nullptr ? resident.at(row - block.row, col) : resident, scratch, part_begin});
    }
  }
}

void TileProgram::run_range(Frame& frame, int64_t begin, int64_t end) const {
  constexpr int64_t kGrainElements = 1 << 14;
  const int64_t units = (end - begin + unit_ - 1) / unit_;
  kernels::parallel_for(units, std::max<int64_t>(1, kGrainElements / unit_), [&](int64_t first, int64_t last) {
    const int64_t stop = std::min(end, begin + last * unit_);
    for (int64_t at = begin + first * unit_; at < stop;) {
      const int64_t col = at % cols_;
      const int64_t cols = std::min(cols_ - col, stop - at);
      const int64_t rows = cols == cols_ ? (stop - at) / cols_ : 1;
      run_block(frame, {at / cols_, col, rows, cols}, {}, begin);
      at += rows * cols;
    }
  });
}

}  // namespace pdiff
