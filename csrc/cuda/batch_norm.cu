// Batch norm fused with its activation, over channels-last rows.
#include "cuda/reduce.cuh"
#include "cuda/rows.cuh"

namespace darknetpy::cuda {
namespace {

// Merged by Chan's rule, in which a large mean cannot swamp the variance.
struct Moments {
  float count, mean, squares;  // the squares are of distances from the mean

  DK_DEVICE void merge(const Moments& other) {
    const float total = count + other.count, gap = other.mean - mean;
    const float part = total > 0.f ? other.count / total : 0.f;
    mean += gap * part;
    squares += other.squares + (gap * part) * (gap * count);
    count = total;
  }

  DK_DEVICE void report(float* results, int64_t column, int64_t columns) const {
    results[column] = mean;
    results[columns + column] = squares / count;
  }
};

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
  DK_DEVICE void retrace(Activation activation, float (&x)[N], float (&gradient)[N]) const {
    float slopes[N];
    normalise(x, slopes);
    transform<true>(activation, slopes);
#pragma unroll
    for (int i = 0; i < N; ++i) gradient[i] *= slopes[i];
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

template <class T, int N>
__global__ void __launch_bounds__(kThreads) sum_moments(int lanes, Moments* partials, Matrix x) {
  const RowWalk<T, N> walk(x, lanes);
  Moments own[N] = {};
  if (walk.has_work) {
    float origin[N], sum[N] = {}, squares[N] = {};
    int64_t rows = 0;
    Pack<T, N>::read(element<T>(x, walk.first_row, walk.column), origin);
    walk.over({x}, [&](int64_t, float(&values)[1][N]) {
      ++rows;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float distance = values[0][i] - origin[i];
        sum[i] += distance;
        squares[i] += distance * distance;
      }
    });
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float shift = sum[i] / float(rows);
      own[i] = {float(rows), origin[i] + shift, at_least(squares[i] - shift * sum[i], 0.f)};
    }
  }
  leave_partials(own, lanes, x.columns, partials);
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    normalise_rows(int lanes, Matrix x, Normalisation norm, Matrix y) {
  const RowWalk<T, N> walk(x, lanes);
  if (!walk.has_work) return;
  const Channels<N> channels(norm, walk.column);
  walk.over({x}, [&](int64_t row, float(&values)[1][N]) {
    float result[N];
    channels.normalise(values[0], result);
    transform(norm.activation, result);
    walk.write(result, y, row);
  });
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads, 2)
    sum_gradients(int lanes, Sums<2>* partials, Matrix x, Matrix gradient, Normalisation norm) {
  const RowWalk<T, N> walk(x, lanes);
  Sums<2> own[N] = {};
  if (walk.has_work) {
    const Channels<N> channels(norm, walk.column);
    walk.over({x, gradient}, [&](int64_t, float(&values)[2][N]) {
      channels.retrace(norm.activation, values[0], values[1]);
#pragma unroll
      for (int i = 0; i < N; ++i) own[i].merge({{values[1][i], values[1][i] * values[0][i]}});
    });
  }
  leave_partials(own, lanes, x.columns, partials);
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads, 2)
    input_gradients(int lanes, Matrix x, Matrix gradient, Normalisation norm, const float* sums,
                    float share, Matrix x_gradient) {
  const RowWalk<T, N> walk(x, lanes);
  if (!walk.has_work) return;
  const Channels<N> channels(norm, walk.column);
  float offset[N], tilt[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    offset[i] = share * sums[walk.column + i];
    tilt[i] = share * sums[x.columns + walk.column + i];
  }
  walk.over({x, gradient}, [&](int64_t row, float(&values)[2][N]) {
    channels.retrace(norm.activation, values[0], values[1]);
    float result[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float centred = values[1][i] - (offset[i] + values[0][i] * tilt[i]);
      result[i] = centred * (channels.scale[i] * channels.inverse[i]);
    }
    walk.write(result, x_gradient, row);
  });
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

}  // namespace
}  // namespace darknetpy::cuda

namespace darknetpy::kernels {

using namespace cuda;

void channel_moments(Queue& queue, Matrix x, float* moments) {
  with_packs({x}, [&](auto pack, RowGrid grid) {
    using P = decltype(pack);
    reduce_rows<P::kSize>(queue, sum_moments<typename P::Value, P::kSize>, grid, moments, x);
  });
}

void normalise_activate(Queue& queue, Matrix x, Normalisation norm, Matrix y) {
  with_packs({x, y}, [&](auto pack, RowGrid grid) {
    using P = decltype(pack);
    launch(queue, normalise_rows<typename P::Value, P::kSize>, grid.shape, grid.lanes, x, norm, y);
  });
}

void normalise_backward_sums(Queue& queue, Matrix gradient, Matrix x, Normalisation norm,
                             float* sums) {
  with_packs({x, gradient}, [&](auto pack, RowGrid grid) {
    using P = decltype(pack);
    reduce_rows<P::kSize>(queue, sum_gradients<typename P::Value, P::kSize>, grid, sums, x, gradient,
                          norm);
  });
}

void normalise_backward_input(Queue& queue, Matrix gradient, Matrix x, Normalisation norm,
                              const float* sums, float share, Matrix x_gradient) {
  with_packs({x, gradient, x_gradient}, [&](auto pack, RowGrid grid) {
    using P = decltype(pack);
    launch(queue, input_gradients<typename P::Value, P::kSize>, grid.shape, grid.lanes, x, gradient,
           norm, sums, share, x_gradient);
  });
}

}  // namespace darknetpy::kernels
