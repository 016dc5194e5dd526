// A depthwise convolution and its two gradients, for any window and instruction set. The weights
// are (channels, 1, height, width). The order of every sum depends only on the shapes.
#pragma once

#include "cpu/plan/filters.h"

namespace darknetpy::plan::depthwise {

// In each, the geometry is the forward pass's. `bias` may be null.
void convolve(const Geometry&, const float* in, const WeightView&, const float* bias, float* out);
void input_gradient(const Geometry&, const float* out_gradient, const WeightView&, float* in_gradient);
void weight_gradient(const Geometry&, const float* in, const float* out_gradient,
                     const WeightView& gradient);

// The same two in one pass, which makes the output's gradient as it reads it. `in_gradient` is dense, or null.
void both_gradients(const Geometry&, const float* in, const cpu::NormGradient& out_gradient, const WeightView&,
                    const WeightView& gradient, float* in_gradient);

}  // namespace darknetpy::plan::depthwise
