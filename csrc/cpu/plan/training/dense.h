// A dense convolution and its two gradients, for weights that change between calls. The algorithm
// and the order of every sum depend only on the shapes and the instruction set.
#pragma once

#include "cpu/plan/filters.h"

namespace darknetpy::plan {

// In each, the geometry is the forward pass's. `bias` may be null.
void convolve(const Geometry&, float* in, const WeightView&, const float* bias, float* out);

// Needs strides no longer than the filter, and dilation only with a stride of 1.
void input_gradient(const Geometry&, float* out_gradient, const WeightView&, float* in_gradient);

void weight_gradient(const Geometry&, float* in, float* out_gradient, const WeightView& gradient);

// Adds up `team.shared`, which holds each group's sums in panels of `width` filters, into `gradient`.
void add_groups(Team&, int64_t groups, int width, const WeightView& gradient);

}  // namespace darknetpy::plan
