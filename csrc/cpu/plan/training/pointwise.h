// Both gradients of a 1x1 convolution with few weights, whose time goes to moving its pixels.
#pragma once

#include "cpu/plan/filters.h"

namespace darknetpy::plan::pointwise {

bool suits(const Geometry&, const WeightView&);

// One pass, which makes the output's gradient as it reads it. `in_gradient` is dense, or null.
void both_gradients(const Geometry&, const float* in, const cpu::NormGradient& out_gradient, const WeightView&,
                    const WeightView& gradient, float* in_gradient);

}  // namespace darknetpy::plan::pointwise
