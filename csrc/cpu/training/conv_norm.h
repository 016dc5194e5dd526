// Training's pass through one convolution and its batch norm, as one call each way. On a small
// layer, calling the kernels one by one from Python takes about as long as they do.
#pragma once

#include <optional>

#include "cpu/plan/filters.h"
#include "kernels.h"

namespace darknetpy::cpu {

struct ConvNorm {
  plan::Geometry geometry;  // of `x` and `y`
  Matrix x, y;
  std::optional<Normalisation> x_norm;  // makes the convolution's input of `x`, if that is deferred
  plan::WeightView weights;
};

// Convolves into `y`, writes its moments, and moves the rolling ones towards them by `rate`.
void conv_norm_forward(Queue&, const ConvNorm&, float* mean, float* variance, float rate,
                       float* rolling_mean, float* rolling_variance);

// `gradient` is that of norm(y). `sums` are as normalise_backward_sums gives them. `x_gradient` is
// dense, and may be null.
void conv_norm_backward(Queue&, const ConvNorm&, Normalisation, Matrix gradient, float* sums,
                        const plan::WeightView& weight_gradient, float* x_gradient);

}  // namespace darknetpy::cpu
