// What the batch-norm kernels share, with and without a pool.
#pragma once

#include "cuda/reduce.cuh"
#include "cuda/rows.cuh"

namespace darknetpy::cuda {

// The constants of one thread's channels.
template <int N>
struct Channels {
  float mean[N], inverse[N], scale[N], bias[N];

  DK_DEVICE Channels(const Normalisation& norm, int64_t column) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      mean[i] = norm.mean[column + i];
      inverse[i] = rsqrtf(norm.variance[column + i] + kNormEpsilon);
      scale[i] = norm.scale[column + i];
      bias[i] = norm.bias[column + i];
    }
  }

  // Turns x into units of deviation. Both passes round alike, so they agree on the side of a kink.
  DK_DEVICE void normalise(float (&x)[N], float (&scaled)[N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      x[i] = (x[i] - mean[i]) * inverse[i];
      scaled[i] = fmaf(x[i], scale[i], bias[i]);
    }
  }

  // Also takes the gradient back through the activation.
  template <class T>
  DK_DEVICE void backward(Activation activation, float (&x)[N], float (&gradient)[N]) const {
    float slopes[N];
    normalise(x, slopes);
    transform<T, true>(activation, slopes);
#pragma unroll
    for (int i = 0; i < N; ++i) gradient[i] *= slopes[i];
  }
};

// What a pixel's gradient owes to its part in the batch's mean and variance.
template <int N>
struct BatchEffect {
  float offset[N], variance_term[N];

  DK_DEVICE BatchEffect(const float* sums, float inverse_count, int64_t column, int64_t columns) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      offset[i] = inverse_count * sums[column + i];
      variance_term[i] = inverse_count * sums[columns + column + i];
    }
  }

  // Turns the gradient at the activation's input into that at the batch norm's.
  DK_DEVICE void apply(const Channels<N>& channels, const float (&unit)[N],
                       float (&gradient)[N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float centred = gradient[i] - (offset[i] + unit[i] * variance_term[i]);
      gradient[i] = centred * (channels.scale[i] * channels.inverse[i]);
    }
  }
};

// Merges the threads of a block that share channels. partials: (columns, gridDim.y).
template <class Partial, int N>
DK_DEVICE void leave_partials(Partial (&own)[N], int lanes, int64_t columns, Partial* partials) {
  Partial* by_warp = static_cast<Partial*>(block_memory());
  const int width = lanes * N, lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    merge_in_warp(own[i], lanes);
    if (lane < lanes) by_warp[warp * width + lane * N + i] = own[i];
  }
  __syncthreads();
  const int64_t column = int64_t{blockIdx.x} * width + threadIdx.x;
  if (int(threadIdx.x) >= width || column >= columns) return;
  Partial total{};
  for (int from = 0; from < kThreads / kWarp; ++from) total.merge(by_warp[from * width + threadIdx.x]);
  partials[column * gridDim.y + blockIdx.y] = total;
}

// Runs a kernel that ends in leave_partials, and merges what it left.
template <int N, class Partial, class... Rest>
void reduce_rows(Queue& queue, void (*kernel)(int, Partial*, Matrix, Rest...), RowGrid grid,
                 float* results, Matrix x, Rest... rest) {
  const int64_t count = grid.shape.blocks[1];
  Partial* partials = scratch<Partial>(queue, x.columns * count);
  grid.shape.shared_bytes = kThreads / kWarp * grid.lanes * N * sizeof(Partial);
  launch(queue, kernel, grid.shape, grid.lanes, partials, x, rest...);
  report_totals(queue, partials, x.columns, count, results);
}

}  // namespace darknetpy::cuda
