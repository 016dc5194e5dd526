// The kernels of the CUDA inference plan. The CPU has a plan of its own, and none of these.
#pragma once

#include "kernels.h"

namespace darknetpy::kernels {

// What follows a convolution: y = last(first(sum + bias) + shortcut), or first(sum + bias) where
// the shortcut has no data.
struct Epilogue {
  const float* bias;
  Activation first;
  Matrix shortcut;
  Activation last;
  Matrix y;
};

// `sums` may be `y` itself.
void finish_convolution(Queue&, Matrix sums, Epilogue);

struct ConvolutionShape {
  int height, width, out_height, out_width;
  int size, stride_down, stride_across, padding, dilation;
};

// Pixels by filters that one block computes, in the order of TILES in darknetpy/ops/cuda/convolution.py.
enum class Tile { t64x64, t128x32, t128x128, count };

// An implicit GEMM on tensor cores; float32 is multiplied as TF32. The rows of x are made of
// aligned 16-byte packs. weights: (filters, size, size, channels), of x's type. With `splits`
// above 1, that many blocks share each tile's sum, which fills the card on small maps.
void tensor_core_convolution(Queue&, Matrix x, const void* weights, ConvolutionShape, Epilogue, Tile,
                             int splits);

}  // namespace darknetpy::kernels
