// Batch norm fused with its activation, over channels-last rows.
#include "cuda/norm.cuh"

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
    transform<T>(norm.activation, result);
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
      channels.template backward<T>(norm.activation, values[0], values[1]);
#pragma unroll
      for (int i = 0; i < N; ++i) own[i].merge({{values[1][i], values[1][i] * values[0][i]}});
    });
  }
  leave_partials(own, lanes, x.columns, partials);
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads, 2)
    input_gradients(int lanes, Matrix x, Matrix gradient, Normalisation norm, const float* sums,
                    float inverse_count, Matrix x_gradient) {
  const RowWalk<T, N> walk(x, lanes);
  if (!walk.has_work) return;
  const Channels<N> channels(norm, walk.column);
  const BatchEffect<N> effect(sums, inverse_count, walk.column, x.columns);
  walk.over({x, gradient}, [&](int64_t row, float(&values)[2][N]) {
    channels.template backward<T>(norm.activation, values[0], values[1]);
    effect.apply(channels, values[0], values[1]);
    walk.write(values[1], x_gradient, row);
  });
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
                              const float* sums, float inverse_count, Matrix x_gradient) {
  with_packs({x, gradient, x_gradient}, [&](auto pack, RowGrid grid) {
    using P = decltype(pack);
    launch(queue, input_gradients<typename P::Value, P::kSize>, grid.shape, grid.lanes, x, gradient,
           norm, sums, inverse_count, x_gradient);
  });
}

}  // namespace darknetpy::kernels
