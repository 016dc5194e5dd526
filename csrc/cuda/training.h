// The training kernels that the CUDA library has beyond those of kernels.h.
#pragma once

#include "kernels.h"

namespace darknetpy::kernels {

// Batch norm, leaky and a 2x2 max pool of stride 2 in one pass. x has a row for each pixel of maps
// that are `width` wide, with even sides, and the pooled matrices have a quarter of its rows. Of
// equal pixels the first wins. The activation in `norm` is not read.
struct PooledNorm {
  Matrix x;
  int64_t width;
  Normalisation norm;
};

void normalise_pool(Queue&, PooledNorm, Matrix y);

// As normalise_backward_sums and normalise_backward_input. `pooled` is the gradient of the pool's
// result. `gradient`, if it has data, comes from the other readers of the batch norm's.
void pooled_backward_sums(Queue&, PooledNorm, Matrix pooled, Matrix gradient, float* sums);
void pooled_backward_input(Queue&, PooledNorm, Matrix pooled, Matrix gradient, const float* sums,
                           float inverse_count, Matrix x_gradient);

// Channels-last maps, or a slice of some. The strides count values.
struct Maps {
  void* data;
  Dtype dtype;
  int images, height, width, channels;
  int64_t image_stride, row_stride, pixel_stride;
};

constexpr int kMaxPoolSize = 16;  // whose pixels a byte can count

struct PoolWindow {
  int size, stride_down, stride_across;
  int padding;  // before the first pixel
};

// `winners` is dense, (images, height, width, channels) like y, and counts along a window's rows.
void pool_with_winners(Queue&, Maps x, PoolWindow, Maps y, uint8_t* winners);
void pool_gradient(Queue&, Maps gradient, const uint8_t* winners, PoolWindow, Maps x_gradient);

}  // namespace darknetpy::kernels
