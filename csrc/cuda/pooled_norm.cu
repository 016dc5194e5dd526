// Batch norm, leaky and a 2x2 max pool together, so that neither the unpooled result nor its
// gradient goes through memory. The backward passes find each window's winner again.
#include "cuda/norm.cuh"
#include "cuda/training.h"

namespace darknetpy::kernels {

using namespace cuda;

namespace {

constexpr int kTaps = 4;

// One thread's channels of the four pixels behind a pooled row.
template <class T, int N>
struct Square {
  int64_t top_left, width, column;
  Pack<T, N> x[kTaps];

  DK_DEVICE Square(const PooledNorm& job, int64_t pooled_row, int64_t column)
      : top_left(2 * pooled_row + pooled_row / (job.width / 2) * job.width),
        width(job.width),
        column(column) {
    load(job.x, x);
  }

  DK_DEVICE int64_t row(int tap) const { return top_left + tap / 2 * width + tap % 2; }

  DK_DEVICE void load(const Matrix& matrix, Pack<T, N> (&packs)[kTaps]) const {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) packs[tap].load(element<T>(matrix, row(tap), column));
  }

  // Leaky only rises, so the largest of its inputs wins. Returns each channel's tap in two bits.
  DK_DEVICE uint32_t find_best(const Channels<N>& channels, float (&best)[N]) const {
    uint32_t winners = 0;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      float unit[N], scaled[N];
      x[tap].widen_to(unit);
      channels.normalise(unit, scaled);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (tap == 0 || beats(scaled[i], best[i])) {
          best[i] = scaled[i];
          winners = (winners & ~(3u << 2 * i)) | uint32_t(tap) << 2 * i;
        }
      }
    }
    return winners;
  }
};

// Calls body(row, x in units of deviation, the gradient at leaky's input) for a thread's pixels.
template <class T, int N, class Body>
DK_DEVICE void retrace_pixels(const RowWalk<T, N>& walk, const Channels<N>& channels,
                              const PooledNorm& job, const Matrix& pooled, const Matrix& gradient,
                              Body body) {
  for (int64_t row = walk.first_row; row < pooled.rows; row += walk.step) {
    const Square<T, N> square(job, row, walk.column);
    Pack<T, N> won, others[kTaps] = {};
    won.load(element<T>(pooled, row, walk.column));
    if (gradient.data) square.load(gradient, others);
    float best[N];
    const uint32_t winners = square.find_best(channels, best);
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      float unit[N], scaled[N], inner[N];
      square.x[tap].widen_to(unit);
      channels.normalise(unit, scaled);
      others[tap].widen_to(inner);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        inner[i] += int(winners >> 2 * i & 3) == tap ? widen(won.values[i]) : 0.f;
        inner[i] *= derivative<Activation::leaky>(scaled[i]);
      }
      body(square.row(tap), unit, inner);
    }
  }
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads) pool_rows(int lanes, PooledNorm job, Matrix y) {
  const RowWalk<T, N> walk(y, lanes);
  if (!walk.has_work) return;
  const Channels<N> channels(job.norm, walk.column);
  for (int64_t row = walk.first_row; row < y.rows; row += walk.step) {
    float best[N];
    Square<T, N>(job, row, walk.column).find_best(channels, best);
    transform_as<Activation::leaky, false>(best);
    walk.write(best, y, row);
  }
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    sum_pooled_gradients(int lanes, Sums<2>* partials, Matrix pooled, Matrix gradient,
                         PooledNorm job) {
  const RowWalk<T, N> walk(pooled, lanes);
  Sums<2> own[N] = {};
  if (walk.has_work) {
    const Channels<N> channels(job.norm, walk.column);
    retrace_pixels(walk, channels, job, pooled, gradient,
                   [&](int64_t, float(&unit)[N], float(&inner)[N]) {
#pragma unroll
                     for (int i = 0; i < N; ++i) own[i].merge({{inner[i], inner[i] * unit[i]}});
                   });
  }
  leave_partials(own, lanes, pooled.columns, partials);
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    pooled_input_gradients(int lanes, Matrix pooled, Matrix gradient, PooledNorm job,
                           const float* sums, float inverse_count, Matrix x_gradient) {
  const RowWalk<T, N> walk(pooled, lanes);
  if (!walk.has_work) return;
  const Channels<N> channels(job.norm, walk.column);
  const BatchEffect<N> effect(sums, inverse_count, walk.column, pooled.columns);
  retrace_pixels(walk, channels, job, pooled, gradient,
                 [&](int64_t row, float(&unit)[N], float(&inner)[N]) {
                   effect.apply(channels, unit, inner);
                   walk.write(inner, x_gradient, row);
                 });
}

}  // namespace

void normalise_pool(Queue& queue, PooledNorm job, Matrix y) {
  with_packs({y, job.x}, [&](auto pack, RowGrid grid) {
    using P = decltype(pack);
    launch(queue, pool_rows<typename P::Value, P::kSize>, grid.shape, grid.lanes, job, y);
  });
}

void pooled_backward_sums(Queue& queue, PooledNorm job, Matrix pooled, Matrix gradient,
                          float* sums) {
  with_packs({pooled, gradient, job.x}, [&](auto pack, RowGrid grid) {
    using P = decltype(pack);
    reduce_rows<P::kSize>(queue, sum_pooled_gradients<typename P::Value, P::kSize>, grid, sums,
                          pooled, gradient, job);
  });
}

void pooled_backward_input(Queue& queue, PooledNorm job, Matrix pooled, Matrix gradient,
                           const float* sums, float inverse_count, Matrix x_gradient) {
  with_packs({pooled, gradient, job.x, x_gradient}, [&](auto pack, RowGrid grid) {
    using P = decltype(pack);
    launch(queue, pooled_input_gradients<typename P::Value, P::kSize>, grid.shape, grid.lanes,
           pooled, gradient, job, sums, inverse_count, x_gradient);
  });
}

}  // namespace darknetpy::kernels
