// Sums over a grid in a fixed order, so that a run repeats bit for bit: each block leaves one
// partial result a column, and a second kernel merges those.
//
// A Partial is a struct of floats that is empty when zero, with merge(other) and
// report(results, column, columns).
#pragma once

#include "cuda/common.cuh"

namespace darknetpy::cuda {

// Merges the lanes of a warp that are a multiple of `lanes` apart. The first `lanes` get results.
template <class Partial>
DK_DEVICE void merge_in_warp(Partial& own, int lanes) {
  constexpr int kWords = sizeof(Partial) / sizeof(float);
  for (int distance = kWarp / 2; distance >= lanes; distance /= 2) {
    float words[kWords];
    memcpy(words, &own, sizeof own);
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = __shfl_xor_sync(kWholeWarp, words[i], distance);
    Partial other;
    memcpy(&other, words, sizeof other);
    own.merge(other);
  }
}

// partials: (columns, count). One warp a column.
template <class Partial>
__global__ void __launch_bounds__(kThreads)
    merge_partials(const Partial* partials, int64_t columns, int64_t count, float* results) {
  const int64_t column = thread_in_grid() / kWarp;
  if (column >= columns) return;
  const int lane = threadIdx.x % kWarp;
  Partial total{};
#pragma unroll 4
  for (int64_t index = lane; index < count; index += kWarp) {
    total.merge(partials[column * count + index]);
  }
  merge_in_warp(total, 1);
  if (lane == 0) total.report(results, column, columns);
}

template <class Partial>
void report_totals(Queue& queue, const Partial* partials, int64_t columns, int64_t count,
                   float* results) {
  launch(queue, merge_partials<Partial>, {ceil_div(columns * kWarp, kThreads), kThreads}, partials,
         columns, count, results);
}

// Plain sums, reported as (Count, columns).
template <int Count>
struct Sums {
  float values[Count];

  DK_DEVICE void merge(const Sums& other) {
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] += other.values[i];
  }

  DK_DEVICE void report(float* results, int64_t column, int64_t columns) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) results[i * columns + column] = values[i];
  }
};

}  // namespace darknetpy::cuda
