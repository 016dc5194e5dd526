#include "cuda/common.cuh"

namespace darknetpy::cuda {
namespace {

template <int N>
__global__ void __launch_bounds__(kThreads)
    update_weights(UpdateRule rule, int64_t packs, float* weights, float* velocity, float* gradient) {
  if (thread_in_grid() >= packs) return;
  float* const arrays[3] = {weights, velocity, gradient};
  const int64_t first = thread_in_grid() * N;
  float values[3][N];
#pragma unroll
  for (int which = 0; which < 3; ++which) Pack<float, N>::read(arrays[which] + first, values[which]);
#pragma unroll
  for (int i = 0; i < N; ++i) update_weight(rule, values[0][i], values[1][i], values[2][i]);
#pragma unroll
  for (int which = 0; which < 3; ++which) Pack<float, N>::write(values[which], arrays[which] + first);
}

}  // namespace
}  // namespace darknetpy::cuda

namespace darknetpy::kernels {

using namespace cuda;

void momentum_update(Queue& queue, UpdateRule rule, int64_t count, float* weights, float* velocity,
                     float* gradient) {
  const bool aligned = is_aligned(weights) && is_aligned(velocity) && is_aligned(gradient);
  const int64_t packs = aligned ? count / 4 : 0, done = 4 * packs;
  launch(queue, update_weights<4>, {ceil_div(packs, kThreads), kThreads}, rule, packs, weights,
         velocity, gradient);
  launch(queue, update_weights<1>, {ceil_div(count - done, kThreads), kThreads}, rule, count - done,
         weights + done, velocity + done, gradient + done);
}

}  // namespace darknetpy::kernels
