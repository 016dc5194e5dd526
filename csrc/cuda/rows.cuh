// How a grid walks channels-last matrices. A thread keeps to one pack of channels, whose constants
// stay in its registers, and strides down the rows.
#pragma once

#include "cuda/common.cuh"

namespace darknetpy::cuda {

constexpr int kMostLanes = 16;     // threads side by side in a row: 256 contiguous bytes
constexpr int kLoadsInFlight = 4;  // issued before any is used, to cover the memory's latency
constexpr int kMostBlocks = 1024;  // fills any card; fixed, so that sums are alike on all cards

struct RowGrid {
  int lanes = 1;  // a power of two
  Launch shape{0, kThreads};

  RowGrid(const Matrix& matrix, int values) {
    const int64_t packs = matrix.columns / values;
    while (lanes < packs && lanes < kMostLanes) lanes *= 2;
    shape.blocks[0] = ceil_div(packs, lanes);
    shape.blocks[1] = std::min(ceil_div(matrix.rows, kThreads / lanes * kLoadsInFlight),
                               ceil_div(kMostBlocks, shape.blocks[0]));
  }
};

// Calls body(a Pack that suits all the matrices, the grid for it).
template <class Body>
void with_packs(std::initializer_list<Matrix> matrices, const Body& body) {
  const Matrix& first = *matrices.begin();
  const bool packed = std::all_of(matrices.begin(), matrices.end(), is_packed);
  with_type(first.dtype, [&](auto value) {
    using T = decltype(value);
    constexpr int kValues = kPackBytes / sizeof(T);
    if (packed) return body(Pack<T, kValues>{}, RowGrid(first, kValues));
    body(Pack<T, 1>{}, RowGrid(first, 1));
  });
}

// One thread's share of a RowGrid.
template <class T, int N>
struct RowWalk {
  int64_t column, first_row, step;
  bool has_work;

  DK_DEVICE RowWalk(const Matrix& matrix, int lanes) {
    const int down = kThreads / lanes;
    column = (int64_t{blockIdx.x} * lanes + threadIdx.x % lanes) * N;
    first_row = int64_t{blockIdx.y} * down + threadIdx.x / lanes;
    step = int64_t{gridDim.y} * down;
    has_work = column < matrix.columns && first_row < matrix.rows;
  }

  // Calls body(row, values), with values[i] from inputs[i].
  template <int Inputs, class Body>
  DK_DEVICE void over(const Matrix (&inputs)[Inputs], Body body) const {
    const int64_t rows = inputs[0].rows;
    constexpr int kTurns = kLoadsInFlight / Inputs;
    for (int64_t base = first_row; base < rows; base += kTurns * step) {
      Pack<T, N> packs[kTurns][Inputs];
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        // Past the end, a row is loaded again: a branch here would make the loads wait in line.
        const int64_t row = base + turn * step < rows ? base + turn * step : base;
#pragma unroll
        for (int i = 0; i < Inputs; ++i) packs[turn][i].load(element<T>(inputs[i], row, column));
      }
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (base + turn * step >= rows) break;
        float values[Inputs][N];
#pragma unroll
        for (int i = 0; i < Inputs; ++i) packs[turn][i].widen_to(values[i]);
        body(base + turn * step, values);
      }
    }
  }

  DK_DEVICE void write(const float (&values)[N], const Matrix& matrix, int64_t row) const {
    Pack<T, N>::write(values, element<T>(matrix, row, column));
  }
};

}  // namespace darknetpy::cuda
