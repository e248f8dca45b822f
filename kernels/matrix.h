#pragma once

#include <cstdint>

namespace pdiff::kernels {

/// Floats to read. Strides count elements; a stride of 0 repeats a row or a column.
struct ConstMatrix {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t col_stride = 1;

  ConstMatrix at(int64_t row, int64_t col) const {
    return {data + row * row_stride + col * col_stride, row_stride, col_stride};
  }
  ConstMatrix transposed() const { return {data, col_stride, row_stride}; }
};

/// Floats to write, adjacent within a row.
struct Matrix {
  float* data = nullptr;
  int64_t row_stride = 0;

  Matrix at(int64_t row, int64_t col) const { return {data + row * row_stride + col, row_stride}; }
  operator ConstMatrix() const { return {data, row_stride, 1}; }
};

struct Extent {
  int64_t rows = 0;
  int64_t cols = 0;
};

/// A rectangle within a matrix.
struct Block {
  int64_t row = 0;
  int64_t col = 0;
  int64_t rows = 0;
  int64_t cols = 0;

  Extent extent() const { return {rows, cols}; }
};

}  // namespace pdiff::kernels
