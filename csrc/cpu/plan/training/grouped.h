// The functions of dense.h for any number of groups, which the weights' shape implies.
#pragma once

#include "cpu/plan/filters.h"

namespace darknetpy::plan::grouped {

// Whether each channel has one filter of its own. Such a convolution may have any window.
bool is_depthwise(const Geometry&, const WeightView&);

void convolve(const Geometry&, float* in, const WeightView&, const float* bias, float* out);
void input_gradient(const Geometry&, float* out_gradient, const WeightView&, float* in_gradient);
void weight_gradient(const Geometry&, float* in, float* out_gradient, const WeightView& gradient);

}  // namespace darknetpy::plan::grouped
