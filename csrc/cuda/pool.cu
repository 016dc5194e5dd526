// Max pooling for training. Which pixel of its window won is kept in a byte, and the input is not.
// A thread makes one pack of one pixel in both directions, so nothing is added atomically.
#include "cuda/common.cuh"
#include "cuda/training.h"

namespace darknetpy::kernels {

using namespace cuda;

namespace {

// The winners of a pack, a byte each, which move in one access.
template <int N>
using Winners = std::conditional_t<N == 8, uint64_t, std::conditional_t<N == 4, uint32_t, uint8_t>>;

// A thread's pack. Along x the grid counts the rows of all images, and along y it spans a row.
template <int N>
struct Spot {
  int image, y, x, channel;

  DK_DEVICE explicit Spot(const Maps& maps) {
    const int packs = maps.channels / N, along = blockIdx.y * kThreads + threadIdx.x;
    image = blockIdx.x / maps.height;
    y = blockIdx.x % maps.height;
    x = along / packs;
    channel = along % packs * N;
  }

  template <class T>
  DK_DEVICE T* in(const Maps& maps, int row, int column) const {
    return static_cast<T*>(maps.data) + (image * maps.image_stride + row * maps.row_stride +
                                         column * maps.pixel_stride + channel);
  }

  DK_DEVICE int64_t among_winners(const Maps& pooled, int row, int column) const {
    const int64_t pixel = (int64_t{image} * pooled.height + row) * pooled.width + column;
    return (pixel * pooled.channels + channel) / N;
  }
};

// Positions from `first` up to `end`, cut to an axis of this length.
struct ClippedRange {
  int first, end;

  DK_DEVICE ClippedRange(int from, int to, int length)
      : first(from < 0 ? 0 : from), end(to > length ? length : to) {}
};

// The outputs whose windows along an axis hold this position of the padded input.
DK_DEVICE ClippedRange readers(int position, int size, int stride, int outputs) {
  return {(position - size + stride) / stride, position / stride + 1, outputs};
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    pool_pixels(Maps x, PoolWindow window, Maps y, Winners<N>* winners) {
  const Spot<N> spot(y);
  if (spot.x >= y.width) return;
  const int top = spot.y * window.stride_down - window.padding;
  const int left = spot.x * window.stride_across - window.padding;
  const ClippedRange rows(top, top + window.size, x.height), columns(left, left + window.size, x.width);
  float best[N];
  int taps[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    best[i] = -INFINITY;
    taps[i] = (rows.first - top) * window.size + columns.first - left;
  }
  for (int row = rows.first; row < rows.end; ++row) {
    for (int column = columns.first; column < columns.end; ++column) {
      float values[N];
      Pack<T, N>::read(spot.template in<T>(x, row, column), values);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (beats(values[i], best[i])) {
          best[i] = values[i];
          taps[i] = (row - top) * window.size + column - left;
        }
      }
    }
  }
  Winners<N> bytes = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) bytes |= Winners<N>(taps[i]) << 8 * i;
  Pack<T, N>::write(best, spot.template in<T>(y, spot.y, spot.x));
  winners[spot.among_winners(y, spot.y, spot.x)] = bytes;
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    gather_gradients(Maps gradient, const Winners<N>* winners, PoolWindow window, Maps x_gradient) {
  const Spot<N> spot(x_gradient);
  if (spot.x >= x_gradient.width) return;
  const int down = spot.y + window.padding, across = spot.x + window.padding;
  const ClippedRange rows = readers(down, window.size, window.stride_down, gradient.height);
  const ClippedRange columns = readers(across, window.size, window.stride_across, gradient.width);
  float sums[N] = {};
  for (int row = rows.first; row < rows.end; ++row) {
    for (int column = columns.first; column < columns.end; ++column) {
      const int tap =
          (down - row * window.stride_down) * window.size + across - column * window.stride_across;
      const Winners<N> bytes = winners[spot.among_winners(gradient, row, column)];
      float shares[N];
      Pack<T, N>::read(spot.template in<T>(gradient, row, column), shares);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += int(bytes >> 8 * i & 0xff) == tap ? shares[i] : 0.f;
    }
  }
  Pack<T, N>::write(sums, spot.template in<T>(x_gradient, spot.y, spot.x));
}

bool has_whole_packs(const Maps& maps) {
  const int64_t lengths = maps.channels | maps.image_stride | maps.row_stride | maps.pixel_stride;
  return is_aligned(maps.data) && lengths % values_in_pack(maps.dtype) == 0;
}

// Calls body(a Pack that suits the tensors, the launch that covers `written`).
template <class Body>
void with_grid(const Maps& read, const Maps& written, const uint8_t* winners, const Body& body) {
  const auto run = [&](auto pack) {
    Launch shape(int64_t{written.images} * written.height, kThreads);
    shape.blocks[1] = ceil_div(int64_t{written.width} * written.channels / pack.kSize, kThreads);
    body(pack, shape);
  };
  with_type(read.dtype, [&](auto value) {
    using T = decltype(value);
    const bool packed = has_whole_packs(read) && has_whole_packs(written) && is_aligned(winners);
    packed ? run(Pack<T, kPackBytes / sizeof(T)>{}) : run(Pack<T, 1>{});
  });
}

}  // namespace

void pool_with_winners(Queue& queue, Maps x, PoolWindow window, Maps y, uint8_t* winners) {
  with_grid(x, y, winners, [&](auto pack, Launch shape) {
    using P = decltype(pack);
    launch(queue, pool_pixels<typename P::Value, P::kSize>, shape, x, window, y,
           reinterpret_cast<Winners<P::kSize>*>(winners));
  });
}

void pool_gradient(Queue& queue, Maps gradient, const uint8_t* winners, PoolWindow window,
                   Maps x_gradient) {
  with_grid(gradient, x_gradient, winners, [&](auto pack, Launch shape) {
    using P = decltype(pack);
    launch(queue, gather_gradients<typename P::Value, P::kSize>, shape, gradient,
           reinterpret_cast<const Winners<P::kSize>*>(winners), window, x_gradient);
  });
}

}  // namespace darknetpy::kernels
