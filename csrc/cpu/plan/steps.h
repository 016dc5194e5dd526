// The steps that there are. Unless it says otherwise, a step needs channels to lie side by side.
#pragma once

#include "cpu/plan/filters.h"

namespace darknetpy::plan {

// By the algorithm that should be fastest for this shape. The input may be planar.
// Like those below, the step refers to `filters` and does not own them.
std::unique_ptr<Step> convolution(const Geometry&, const Filters&, const Epilogue&);

std::unique_ptr<Step> direct_convolution(const Geometry&, const Filters&, const Epilogue&);
std::unique_ptr<Step> winograd_convolution(const Geometry&, const Filters&, const Epilogue&,
                                           const WinogradVariant&);

// A 1x1 convolution and then a max pool of 2 with a stride of 2. The input's rows must adjoin.
std::unique_ptr<Step> pooled_product(const Geometry&, const Filters&, Activation);

// The Winograd algorithm that does least work here, or null if the direct one does less.
const WinogradVariant* best_tiling(const Geometry&, const Kernels&);

// Square filters of size 3 or 5, one a channel, with a stride of 1 or 2.
std::unique_ptr<Step> depthwise_convolution(const Geometry&, const Filters&, const Epilogue&);

// Whether the windows are square and each holds a pixel, as max_pool needs.
bool pools_pixels(const Geometry&);
std::unique_ptr<Step> max_pool(const Geometry&);

// Repeats each pixel by the strides, so that strides of 1 copy.
std::unique_ptr<Step> upsample(const Geometry&);

// The epilogue alone.
std::unique_ptr<Step> activate_and_add(const Geometry&, const Epilogue&);

}  // namespace darknetpy::plan
