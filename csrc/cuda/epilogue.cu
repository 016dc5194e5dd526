// Bias, activation and shortcut in one pass over what cuDNN's convolution left.
#include "cuda/inference.h"
#include "cuda/rows.cuh"

namespace darknetpy::kernels {

using namespace cuda;

namespace {

template <class T, int N>
__global__ void __launch_bounds__(kThreads) finish_rows(int lanes, Matrix sums, Epilogue epilogue) {
  const RowWalk<T, N> walk(sums, lanes);
  if (!walk.has_work) return;
  float bias[N];
#pragma unroll
  for (int i = 0; i < N; ++i) bias[i] = epilogue.bias[walk.column + i];
  walk.over({sums}, [&](int64_t row, float(&values)[1][N]) {
    float(&result)[N] = values[0];
#pragma unroll
    for (int i = 0; i < N; ++i) result[i] += bias[i];
    transform<T>(epilogue.first, result);
    if (epilogue.shortcut.data) {
      float added[N];
      Pack<T, N>::read(element<T>(epilogue.shortcut, row, walk.column), added);
#pragma unroll
      for (int i = 0; i < N; ++i) result[i] += added[i];
      transform<T>(epilogue.last, result);
    }
    walk.write(result, epilogue.y, row);
  });
}

}  // namespace

void finish_convolution(Queue& queue, Matrix sums, Epilogue epilogue) {
  with_packs({sums, epilogue.shortcut, epilogue.y}, [&](auto pack, RowGrid grid) {
    using P = decltype(pack);
    launch(queue, finish_rows<typename P::Value, P::kSize>, grid.shape, grid.lanes, sums, epilogue);
  });
}

}  // namespace darknetpy::kernels
