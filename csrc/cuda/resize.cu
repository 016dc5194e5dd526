#include "cuda/common.cuh"

namespace darknetpy::kernels {

using namespace cuda;

namespace {

// One thread a value of the result, which the binding holds below 2^31 values.
__global__ void __launch_bounds__(kThreads)
    resize_values(const uint8_t* source, ImageShape from, Placement place, float* target,
                  ImageShape to) {
  if (thread_in_grid() >= int64_t{to.height} * to.width * to.channels) return;
  const int index = int(thread_in_grid()), pixel = index / to.channels;
  const int x = pixel % to.width - place.left, y = pixel / to.width - place.top;
  if (x < 0 || x >= place.width || y < 0 || y >= place.height) {
    target[index] = kLetterBoxGrey;
    return;
  }
  const Taps down = row_taps(y, place.height, from.height);
  const uint8_t* channel = source + index % to.channels;
  const int64_t row = int64_t{from.width} * from.channels;
  target[index] = blend(channel + down.first * row, channel + down.second * row, from.channels,
                        column_taps(x, place.width, from.width), down);
}

}  // namespace

void resize_image(Queue& queue, const uint8_t* source, ImageShape from, Placement place,
                  float* target, ImageShape to) {
  const int64_t values = int64_t{to.height} * to.width * to.channels;
  launch(queue, resize_values, {ceil_div(values, kThreads), kThreads}, source, from, place, target,
         to);
}

}  // namespace darknetpy::kernels
